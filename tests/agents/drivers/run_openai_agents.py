import asyncio

import scenario
from agents import Agent, OpenAIChatCompletionsModel, OpenAIResponsesModel, Runner, function_tool
from openai import AsyncOpenAI
from pydantic import BaseModel


class Weather(BaseModel):
    celsius: int


async def ask(words):
    client = AsyncOpenAI(base_url=scenario.URL, api_key=scenario.KEY)
    api = OpenAIChatCompletionsModel if scenario.MODE == "chat" else OpenAIResponsesModel
    agent = Agent(
        name="forecaster",
        model=api(scenario.MODEL, client),
        tools=[function_tool(scenario.lookup)],
        output_type=Weather if scenario.MODE == "typed" else None,
    )
    options = {"max_turns": scenario.MAX_STEPS, "auto_previous_response_id": scenario.MODE == "chained"}
    if not scenario.STREAM:
        return (await Runner.run(agent, words, **options)).final_output
    run = Runner.run_streamed(agent, words, **options)
    async for _ in run.stream_events():
        pass
    return run.final_output


scenario.play(lambda words: asyncio.run(ask(words)))
