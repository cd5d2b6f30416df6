import scenario
from strands import Agent, tool
from strands.models.anthropic import AnthropicModel
from strands.models.openai import OpenAIModel

if scenario.MODE == "messages":
    client = {"api_key": scenario.KEY, "base_url": scenario.URL.removesuffix("/v1")}
    model = AnthropicModel(client_args=client, model_id="claude-haiku-4-5", max_tokens=32_000)
else:
    model = OpenAIModel(client_args={"api_key": scenario.KEY, "base_url": scenario.URL}, model_id=scenario.MODEL)

agent = Agent(model=model, tools=[tool(scenario.lookup)], callback_handler=None)
scenario.play(lambda words: agent(words).message["content"][0]["text"])
