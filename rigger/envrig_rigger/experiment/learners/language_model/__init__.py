"""The `trl` learner: a Hugging Face model that plays in this process, and learns by GRPO.

It runs in float32, on a GPU if there is one. Each update is one step on the batch's mixed groups,
over all weights and with no KL term. To keep prompts short, the model sees the tools' names and
arguments but not their descriptions. The model needs a chat template, and full attention in every
layer. A checkpoint takes 12 bytes for each weight.
"""
