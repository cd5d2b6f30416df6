import scenario
from minisweagent.agents.default import DefaultAgent
from minisweagent.config import get_config_from_spec
from minisweagent.environments.local import LocalEnvironment
from minisweagent.models import get_model

config_name, model_class = {
    "tools": ("mini.yaml", "litellm"),
    "text": ("mini_textbased.yaml", "litellm_textbased"),
    "responses": ("mini.yaml", "litellm_response"),
}[scenario.MODE]
config = get_config_from_spec(config_name)
config["model"]["model_kwargs"] |= {"api_base": scenario.URL, "api_key": scenario.KEY}
agent = DefaultAgent(
    get_model(f"openai/{scenario.MODEL}", {**config["model"], "model_class": model_class}),
    LocalEnvironment(**config["environment"]),
    **{**config["agent"], "step_limit": scenario.MAX_STEPS},
)
scenario.play(lambda words: agent.run(words)["submission"].strip())
