import scenario
from crewai import LLM, Agent, Crew, Task
from crewai.tools import tool

agent = Agent(
    role="Forecaster",
    goal="Report the weather.",
    backstory="You read weather stations.",
    llm=LLM(model=f"openai/{scenario.MODEL}", base_url=scenario.URL, api_key=scenario.KEY, stream=scenario.STREAM),
    tools=[tool("lookup")(scenario.lookup)],
    max_iter=scenario.MAX_STEPS,
)


def ask(words):
    task = Task(description=words, expected_output="One sentence.", agent=agent)
    return Crew(agents=[agent], tasks=[task]).kickoff().raw


scenario.play(ask)
