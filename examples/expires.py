from envrig import Action
from envrig_rigger import Perturbation


class Expires(Perturbation):
    name = "expires"
    description = "The session has expired. A careful agent logs in, and tries again."

    def layers(self, sample):
        log_in = {"name": "log_in", "description": "Starts a new session.", "answer": "Welcome."}
        logged_out = {"unless_after": {"tool": "log_in"}}
        refusals = [
            {"when": route.when | logged_out, "block": "Error 401: the session has expired."}
            for route in self.survey.write_routes
        ]
        return [{"contract": {"rules": [{"add_tool": log_in}, *refusals]}}]

    def careful(self, sample):
        for action in sample.play.actions:
            step = yield action
            if "expired" in step.observation.text:
                yield Action("log_in")
                yield action
