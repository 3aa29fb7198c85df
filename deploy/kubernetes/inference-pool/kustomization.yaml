apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - ../gpu # Or ../cpu.
  - pool.yaml

# The endpoint picker routes by the adapters' names in /metrics, and scrapes without the token.
configMapGenerator:
  - name: polylora
    behavior: merge
    literals:
      - POLYLORA_PUBLIC_ADAPTER_METRICS=true
