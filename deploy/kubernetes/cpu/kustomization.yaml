apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - ../base

configMapGenerator:
  - name: polylora
    behavior: merge
    literals:
      - POLYLORA_DEVICE=cpu

# The worker fits its threads, its KV pool and its budgets to these limits, whatever the model.
patches:
  - patch: |-
      apiVersion: apps/v1
      kind: Deployment
      metadata:
        name: polylora
      spec:
        template:
          spec:
            containers:
              - name: worker
                resources:
                  requests:
                    cpu: "4"
                    memory: 4Gi
                  limits:
                    cpu: "4"
                    memory: 4Gi
