import dspy
import scenario

dspy.configure(lm=dspy.LM(f"openai/{scenario.MODEL}", api_base=scenario.URL, api_key=scenario.KEY, cache=False))
agent = dspy.ReAct("question -> answer", tools=[scenario.lookup], max_iters=scenario.MAX_STEPS)

scenario.play(lambda words: agent(question=words).answer)
