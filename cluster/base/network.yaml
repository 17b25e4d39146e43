apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: closed-by-default
spec:
  podSelector: {}
  policyTypes: [Ingress]
---
# Ray and NCCL choose their ports at run time.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: within-namespace
spec:
  podSelector:
    matchExpressions:
      - {key: app.kubernetes.io/component, operator: NotIn, values: [postgres]}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector: {}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: mlflow-to-postgres
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/component: postgres}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/component: mlflow}
      ports:
        - port: 5432
---
# The operator asks the dashboard, with the token, how the job is doing.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: operator-to-head
spec:
  podSelector:
    matchLabels: {ray.io/node-type: head}
  policyTypes: [Ingress]
  ingress:
    - from:
        - namespaceSelector: {}
          podSelector:
            matchLabels: {app.kubernetes.io/component: kuberay-operator}
      ports:
        - port: 8265
