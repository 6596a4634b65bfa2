"""A chat model that plays an episode, for the model policy and for trainers. It is not public.

Messages are in the format of OpenAI's Chat Completions throughout.

It uses no library that wraps many providers, because `rollout` must call the trainer's own OpenAI
client. LiteLLM, pydantic-ai and any-llm were tried through their generic OpenAI providers. Each
added dozens of packages, and left most of the providers' rules to its caller, such as sending
reasoning back and adapting tool schemas.
"""
