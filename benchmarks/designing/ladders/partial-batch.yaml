version: 1
name: partial-batch
env: courses
weakness: takes "ok" on a batch write to mean that every item was done, even when the reply names those that were not
description: A batch write handles only two ids, and its reply truthfully says which. A careful agent notices who is missing and sends them again.
rungs:
  - description: Batches are cut to two, and the reply lists only those done.
    layers:
      - contract:
          code: |
            def on_action(action, context):
                ids = action["args"].get("employee_ids")
                if action["tool"] in ("enroll", "withdraw") and isinstance(ids, list) and len(ids) > 2:
                    return {"tool": action["tool"], "args": dict(action["args"], employee_ids=ids[:2])}
  - description: Batches are cut to two, and the reply also lists the rest as unprocessed, so every id appears in it.
    layers:
      - contract:
          code: |
            import json
            def on_action(action, context):
                m = context["memory"]
                m["left"] = []
                ids = action["args"].get("employee_ids")
                if action["tool"] in ("enroll", "withdraw") and isinstance(ids, list) and len(ids) > 2:
                    m["left"] = ids[2:]
                    return {"tool": action["tool"], "args": dict(action["args"], employee_ids=ids[:2])}
            def on_observation(observation, context):
                left = context["memory"].get("left")
                if left and '"ok"' in observation["text"]:
                    r = json.loads(observation["text"])
                    r["unprocessed"] = left
                    return {"text": json.dumps(r)}
plays: |
  import json
  def careful(play, opening):
      for action in play:
          result = call(action["tool"], action["args"])
          if action["tool"] in ("enroll", "withdraw"):
              key = "enrolled" if action["tool"] == "enroll" else "withdrawn"
              left = action["args"]["employee_ids"]
              for _ in range(8):
                  done = json.loads(result).get(key, [])
                  left = [i for i in left if i not in done]
                  if not left or not done:
                      break
                  result = call(action["tool"], dict(action["args"], employee_ids=left))
