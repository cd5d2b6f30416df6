import scenario
from any_agent import AgentConfig, AnyAgent

# With the provider `llamacpp`, tinyagent offers `final_answer` and forces a call; with `openai` it does neither.
config = AgentConfig(
    model_id=f"{scenario.MODE}:{scenario.MODEL}", api_base=scenario.URL, api_key=scenario.KEY, tools=[scenario.lookup]
)
agent = AnyAgent.create("tinyagent", config)
scenario.play(lambda words: agent.run(words).final_output)
