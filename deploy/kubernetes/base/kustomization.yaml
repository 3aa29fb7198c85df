apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - adapters.yaml
  - deployment.yaml
  - scaling.yaml
  - service.yaml

# Every flag has a variable. A change here rolls the pods.
configMapGenerator:
  - name: polylora
    literals:
      - POLYLORA_SERVED_MODEL_NAME=HuggingFaceTB/SmolLM2-135M-Instruct
      - POLYLORA_DRAIN_TIMEOUT=30
      - POLYLORA_GRPC_CONNECTION_AGE=10 # Below the pause before SIGTERM.
      - MODEL_REPOSITORY=HuggingFaceTB/SmolLM2-135M-Instruct
      - MODEL_REVISION=main # Pin a commit, so that all pods have the same weights.
