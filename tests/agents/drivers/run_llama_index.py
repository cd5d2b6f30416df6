import asyncio

import scenario
from llama_index.core.agent.workflow import FunctionAgent, ReActAgent
from llama_index.llms.openai import OpenAI


async def ask(words):
    llm = OpenAI(model=scenario.MODEL, api_base=scenario.URL, api_key=scenario.KEY)
    kind = ReActAgent if scenario.MODE == "react" else FunctionAgent
    agent = kind(tools=[scenario.lookup], llm=llm, streaming=scenario.STREAM)
    return await agent.run(words, max_iterations=scenario.MAX_STEPS)


scenario.play(lambda words: asyncio.run(ask(words)))
