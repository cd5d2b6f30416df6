import scenario
from openhands.sdk import LLM, Action, Agent, Conversation, Observation, Tool, ToolDefinition, register_tool
from openhands.sdk.conversation import get_agent_final_response
from openhands.sdk.tool import ToolExecutor


class LookupAction(Action):
    city: str


class LookupObservation(Observation):
    pass


class LookupExecutor(ToolExecutor):
    def __call__(self, action, conversation=None):
        return LookupObservation.from_text(scenario.lookup(action.city))


class LookupTool(ToolDefinition):
    @classmethod
    def create(cls, conv_state):
        types = {"action_type": LookupAction, "observation_type": LookupObservation}
        return [cls(description="Look up the weather in a city.", executor=LookupExecutor(), **types)]


register_tool(LookupTool.name, LookupTool)
model = "gpt-5" if scenario.MODE == "responses" else scenario.MODEL  # It chooses the API by the model.
llm = LLM(model=f"openai/{model}", base_url=scenario.URL, api_key=scenario.KEY, stream=scenario.STREAM)
conversation = Conversation(
    Agent(llm=llm, tools=[Tool(name=LookupTool.name)]),
    workspace=".",
    max_iteration_per_run=scenario.MAX_STEPS,
    token_callbacks=[lambda chunk: None] if scenario.STREAM else None,
    visualizer=None,
)


def ask(words):
    conversation.send_message(words)
    conversation.run()
    return get_agent_final_response(conversation.state.events)


scenario.play(ask)
