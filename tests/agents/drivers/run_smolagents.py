import scenario
from smolagents import CodeAgent, OpenAIServerModel, ToolCallingAgent, tool

model = OpenAIServerModel(scenario.MODEL, api_base=scenario.URL, api_key=scenario.KEY)
shared = {"model": model, "max_steps": scenario.MAX_STEPS, "stream_outputs": scenario.STREAM, "verbosity_level": 0}
tools = [tool(scenario.lookup)]

match scenario.MODE:
    case "tools":
        agent = ToolCallingAgent(tools=tools, **shared)
    case "tools-planning":
        agent = ToolCallingAgent(tools=tools, planning_interval=1, **shared)
    case "code":
        agent = CodeAgent(tools=tools, **shared)
    case "code-markdown":
        agent = CodeAgent(tools=tools, code_block_tags="markdown", **shared)
    case "code-structured":
        agent = CodeAgent(tools=tools, use_structured_outputs_internally=True, **shared)
    case "code-planning":
        agent = CodeAgent(tools=tools, planning_interval=1, **shared)
    case "team":
        scout = ToolCallingAgent(tools=tools, name="scout", description="Looks up the weather.", **shared)
        agent = ToolCallingAgent(tools=[], managed_agents=[scout], **shared)

scenario.play(lambda words: agent.run(words, reset=False))
