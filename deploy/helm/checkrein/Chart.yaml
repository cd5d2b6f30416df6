apiVersion: v2
name: checkrein
description: A shared checkrein gateway, whose replicas record spend in Redis or Valkey.
type: application
version: 0.1.0
appVersion: "0.1.0"
# For the preStop hook's sleep action.
kubeVersion: ">=1.30.0-0"
