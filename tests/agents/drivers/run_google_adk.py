import asyncio

import scenario
from google.adk.agents import Agent
from google.adk.agents.run_config import RunConfig, StreamingMode
from google.adk.models.google_llm import Gemini
from google.adk.runners import InMemoryRunner
from google.genai import types

model = Gemini(model="gemini-2.5-flash", base_url=scenario.URL.removesuffix("/v1"))
runner = InMemoryRunner(Agent(name="forecaster", model=model, tools=[scenario.lookup]))
config = RunConfig(streaming_mode=StreamingMode.SSE if scenario.STREAM else StreamingMode.NONE)


async def ask(words):
    session = await runner.session_service.create_session(app_name=runner.app_name, user_id="tester")
    message = types.Content(role="user", parts=[types.Part(text=words)])
    events = runner.run_async(user_id="tester", session_id=session.id, new_message=message, run_config=config)
    final = [event async for event in events if event.is_final_response()]
    return "".join(part.text for part in final[-1].content.parts)


scenario.play(lambda words: asyncio.run(ask(words)))
