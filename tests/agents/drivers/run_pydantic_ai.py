import scenario
from pydantic import BaseModel
from pydantic_ai import Agent
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.providers.anthropic import AnthropicProvider
from pydantic_ai.providers.openai import OpenAIProvider


class Weather(BaseModel):
    celsius: int


async def drain(context, events):
    async for _ in events:
        pass


if scenario.MODE == "messages":
    provider = AnthropicProvider(base_url=scenario.URL.removesuffix("/v1"), api_key=scenario.KEY)
    # With its default output limit, it would stream whether asked to or not.
    model = AnthropicModel("claude-haiku-4-5", provider=provider, settings={"max_tokens": 20_000})
else:
    api = OpenAIResponsesModel if scenario.MODE == "responses" else OpenAIChatModel
    model = api(scenario.MODEL, provider=OpenAIProvider(base_url=scenario.URL, api_key=scenario.KEY))

agent = Agent(model, tools=[scenario.lookup], output_type=Weather if scenario.MODE == "typed" else str)
scenario.play(lambda words: agent.run_sync(words, event_stream_handler=drain if scenario.STREAM else None).output)
