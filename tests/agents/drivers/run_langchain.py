import scenario
from langchain.agents import create_agent
from langchain.chat_models import init_chat_model
from pydantic import BaseModel


class Weather(BaseModel):
    celsius: int


shared = {"api_key": scenario.KEY, "streaming": scenario.STREAM}
if scenario.MODE == "messages":
    model = init_chat_model("anthropic:claude-haiku-4-5", base_url=scenario.URL.removesuffix("/v1"), **shared)
else:
    responses = scenario.MODE == "responses"
    model = init_chat_model(f"openai:{scenario.MODEL}", base_url=scenario.URL, use_responses_api=responses, **shared)

agent = create_agent(model, tools=[scenario.lookup], response_format=Weather if scenario.MODE == "typed" else None)
scenario.play(lambda words: agent.invoke({"messages": [{"role": "user", "content": words}]})["messages"][-1].text)
