"""A model's endpoint that answers from a script. It streams in each provider's format."""

import asyncio
import http.server
import inspect
import json

import model_streams
from envrig import Observation, Tool
from envrig_rigger.models.settings import ChatSettings, ModelSettings


def calling(tool, arguments, content=None):
    call = {"id": "c1", "type": "function", "function": {"name": tool, "arguments": arguments}}
    return {"role": "assistant", "content": content, "tool_calls": [call]}


def refusing(words, status=400, **more):
    return status, {"error": {"message": words, **more}}


def finishing(reason, **message):
    return 200, {"choices": [{"finish_reason": reason, "message": message}]}


def claude(*blocks, reason="end_turn"):
    """A reply of Anthropic's Messages, which costs 7 tokens."""
    usage = {"input_tokens": 1, "cache_read_input_tokens": 2, "output_tokens": 4}
    return 200, {"content": blocks, "stop_reason": reason, "usage": usage}


def gemini(*parts, reason="STOP"):
    """A reply of Gemini's generateContent, which costs 7 tokens."""
    candidate = {"content": {"role": "model", "parts": parts}, "finishReason": reason}
    return 200, {"candidates": [candidate], "usageMetadata": {"totalTokenCount": 7}}


def playing_as(policy_class):
    """An answer that plays as the policy would, with the same seed in every rollout."""

    async def act(messages, tools):
        policy = policy_class(tools=tools, seed=0)
        for message in [messages[1], *(m for m in messages if m["role"] == "tool")]:
            action = policy.act(Observation(message["content"]))
            action = await action if inspect.isawaitable(action) else action
        return calling(action.tool, json.dumps(action.args))

    def answer(request):
        tools = [Tool(**tool["function"]) for tool in request["tools"]]
        return asyncio.run(act(request["messages"], tools))

    return answer


class Endpoint(http.server.ThreadingHTTPServer):
    """A scripted model: each request gets the next answer, and the last one for ever after.

    An answer is a text, a message, an error's status, a status with a whole body, or a function
    from the request to one of those. `ConnectionError` hangs up.
    """

    script = ()
    longest_request = 10**9

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.requests = []
        self.heads = []
        self.url = f"http://127.0.0.1:{self.server_port}/v1"

    def settings(self, plain_text=False, context_tokens=None, **model):
        model = ModelSettings(base_url=self.url, **model)
        return ChatSettings(model=model, plain_text=plain_text, context_tokens=context_tokens)


class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        endpoint = self.server
        request = self.rfile.read(int(self.headers["Content-Length"]))
        if len(request) > endpoint.longest_request:
            return self.send(
                400, {"error": {"message": "This model's maximum context length is 9"}}
            )
        if self.path.endswith("/embeddings"):
            texts = json.loads(request)["input"]
            rows = [{"embedding": [text.count(c) for c in "e123456789"]} for text in texts]
            return self.send(200, {"data": rows})
        answer = endpoint.script[min(len(endpoint.requests), len(endpoint.script) - 1)]
        endpoint.requests.append(json.loads(request))
        endpoint.heads.append((self.path, self.headers))
        if answer is ConnectionError:
            return None
        if callable(answer):
            answer = answer(json.loads(request))
        if isinstance(answer, tuple):
            return self.send(*answer)
        if isinstance(answer, int):
            return self.send(answer, {"error": {"message": "Not now."}})
        message = {"role": "assistant", "content": answer} if isinstance(answer, str) else answer
        if endpoint.requests[-1].get("stream"):
            return self.stream(message)
        return self.send(200, {"choices": [{"message": message}], "usage": {"total_tokens": 100}})

    def send(self, status, body):
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Retry-After-Ms", "1")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def stream(self, message):
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for event in model_streams.events(self.path, message):
            self.wfile.write(event.encode())

    def log_message(self, *args):
        pass
