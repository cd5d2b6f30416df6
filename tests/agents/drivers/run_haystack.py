import scenario
from haystack.components.agents import Agent
from haystack.components.generators.chat import OpenAIChatGenerator, OpenAIResponsesChatGenerator
from haystack.dataclasses import ChatMessage
from haystack.tools import create_tool_from_function
from haystack.utils import Secret


def submit(answer: str) -> str:
    """Hand in the answer."""
    return answer


generator = OpenAIResponsesChatGenerator if scenario.MODE == "responses" else OpenAIChatGenerator
exits_by_tool = scenario.MODE == "exit-tool"
agent = Agent(
    chat_generator=generator(model=scenario.MODEL, api_base_url=scenario.URL, api_key=Secret.from_token(scenario.KEY)),
    tools=[create_tool_from_function(function) for function in [scenario.lookup, *[submit] * exits_by_tool]],
    exit_conditions=["submit" if exits_by_tool else "text"],
    max_agent_steps=scenario.MAX_STEPS,
    streaming_callback=(lambda chunk: None) if scenario.STREAM else None,
)
history = []


def ask(words):
    history[:] = agent.run(messages=[*history, ChatMessage.from_user(words)])["messages"]
    return history[-1].text


scenario.play(ask)
