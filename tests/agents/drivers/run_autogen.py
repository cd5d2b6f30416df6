import asyncio

import scenario
from autogen_agentchat.agents import AssistantAgent
from autogen_agentchat.conditions import TextMentionTermination
from autogen_agentchat.teams import RoundRobinGroupChat
from autogen_ext.models.openai import OpenAIChatCompletionClient


async def ask(words):
    client = OpenAIChatCompletionClient(model=scenario.MODEL, base_url=scenario.URL, api_key=scenario.KEY)
    shared = {"model_client": client, "model_client_stream": scenario.STREAM}
    agent = AssistantAgent("forecaster", tools=[scenario.lookup], max_tool_iterations=scenario.MAX_STEPS, **shared)
    if scenario.MODE == "team":
        critic = AssistantAgent("critic", system_message="Say APPROVE when the report is complete.", **shared)
        members = [AssistantAgent("forecaster", tools=[scenario.lookup], **shared), critic]
        ending = TextMentionTermination("APPROVE")
        agent = RoundRobinGroupChat(members, termination_condition=ending, max_turns=scenario.MAX_STEPS)
    return (await agent.run(task=words)).messages[-1].content


scenario.play(lambda words: asyncio.run(ask(words)))
