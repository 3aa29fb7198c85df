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
      # A commit of that repository. With a branch, a later pod could get other weights.
      - MODEL_REVISION=12fd25f77366fa6b3b4b768ec3050bf629380bac
