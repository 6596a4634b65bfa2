# An environment server also gives the expert, so only proxies may reach it.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: envrig-environments
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: envrig-environment}
  # With no rule for egress it can call nothing. WebArena's sites would need one.
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: envrig-trainer}
      ports: [{port: 7080}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: envrig-trainers
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: envrig-trainer}
  policyTypes: [Ingress]
  ingress:
    # Trainers exchange gradients.
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: envrig-trainer}
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: envrig-rigger}
      ports: [{port: 7071}]
    - from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: monitoring}
      ports: [{port: 7072}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: envrig-rigger
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: envrig-rigger}
  policyTypes: [Ingress]
