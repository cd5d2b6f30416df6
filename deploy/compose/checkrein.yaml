listen: 0.0.0.0:4141
admin:
  listen: 0.0.0.0:9464
  token: ${CHECKREIN_ADMIN_TOKEN}
  issue_keys: true
store: redis://redis:6379/0
upstreams:
  - name: openai
    url: https://api.openai.com/v1
    apis: [chat, responses]
    api_key: ${PROVIDER_KEY}
keys:
  - {name: agent, key: "${AGENT_KEY}", team: platform}
policies:
  - {use: defaults}
  - {use: budget, name: run, tokens: 500000}
  - {use: budget, name: team-day, scope: team, window: 1d, usd: 50}
