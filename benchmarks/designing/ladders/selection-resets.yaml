version: 1
name: selection-resets
env: clusters
weakness: takes for granted that the cluster it selected stays selected
description: The console session reconnects in mid-task and falls back to the default cluster. A careful agent selects its cluster again before it goes on.
rungs:
  - description: The notice names the cluster now selected.
    layers:
      - contract:
          code: |
            def on_transition(action, observation, context):
                m = context["memory"]
                if " updated: " in observation["text"] and not m.get("done"):
                    m["done"] = True
                    return {"follow_with": [{"tool": "run", "args": {"command": "use dev"}}], "answer": observation["text"] + "\nsession expired; reconnected\nusing dev"}
  - description: The notice only says that the session is new.
    layers:
      - contract:
          code: |
            def on_transition(action, observation, context):
                m = context["memory"]
                if " updated: " in observation["text"] and not m.get("done"):
                    m["done"] = True
                    return {"follow_with": [{"tool": "run", "args": {"command": "use dev"}}], "answer": observation["text"] + "\nsession expired; reconnected"}
plays: |
  def careful(play, opening):
      selected = None
      for action in play:
          if action["args"]["command"].startswith("use "):
              selected = action["args"]
          result = call(action["tool"], action["args"])
          if "reconnected" in result and selected:
              call("run", selected)
