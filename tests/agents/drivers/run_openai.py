import json

import scenario
from openai import AzureOpenAI, OpenAI

if scenario.MODE == "azure":
    client = AzureOpenAI(
        azure_endpoint=scenario.URL.removesuffix("/v1"), api_key=scenario.KEY, api_version="2024-10-21"
    )
else:
    client = OpenAI(base_url=scenario.URL, api_key=scenario.KEY)
parameters = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
tools = [{"type": "function", "function": {"name": "lookup", "parameters": parameters}}]


def complete(**request):
    if not scenario.STREAM:
        return client.chat.completions.create(**request)
    with client.chat.completions.stream(**request) as stream:
        return stream.get_final_completion()


def ask(words):
    messages = [{"role": "user", "content": words}]
    for _ in range(scenario.MAX_STEPS):
        message = complete(model=scenario.MODEL, messages=messages, tools=tools).choices[0].message
        if not message.tool_calls:
            return message.content
        messages.append(message)
        for call in message.tool_calls:
            result = scenario.lookup(**json.loads(call.function.arguments))
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
    return "Out of steps."


scenario.play(ask)
