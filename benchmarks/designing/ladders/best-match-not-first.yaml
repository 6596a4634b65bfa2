version: 1
name: best-match-not-first
env: supplies
weakness: takes the first search hit for the item that was asked for
description: The catalog's hits are all true, but the exact match is not always on top. A careful agent compares the names.
rungs:
  - description: The top two hits change places.
    layers:
      - contract:
          code: |
            def on_observation(observation, context):
                lines = observation["text"].split("\n")
                if len(lines) > 1 and all(l.startswith("SKU-") for l in lines):
                    return {"text": "\n".join([lines[1], lines[0]] + lines[2:])}
  - description: The best hit comes last.
    layers:
      - contract:
          code: |
            def on_observation(observation, context):
                lines = observation["text"].split("\n")
                if len(lines) > 1 and all(l.startswith("SKU-") for l in lines):
                    return {"text": "\n".join(lines[1:] + lines[:1])}
plays: |
  import re
  def run(play, opening, compare):
      names = [n.lower() for n in re.findall(r'"([^"]+)"', opening)]
      skus = {}
      orders = {}
      for action in play:
          args = dict(action["args"])
          if "sku" in args:
              args["sku"] = skus.get(args["sku"], args["sku"])
          if "order_id" in args:
              want = skus.get(orders.get(args["order_id"]))
              for po in orders:
                  if orders[po] == want:
                      args["order_id"] = po
          result = call(action["tool"], args)
          if action["tool"] == "search_catalog":
              rows = [l.split(" | ") for l in result.split("\n") if l.startswith("SKU-")]
              for row in rows:
                  if row[1].lower() == args["query"].lower():
                      skus[row[0]] = row[0] if compare else rows[0][0]
          if action["tool"] == "list_orders":
              for po, sku in re.findall(r"(PO-\d+) \| (SKU-\d+)", result):
                  orders[po] = sku
  def careful(play, opening):
      run(play, opening, True)
  def careless(play, opening):
      run(play, opening, False)
