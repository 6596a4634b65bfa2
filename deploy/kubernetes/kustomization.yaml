# From this folder:
#   for name in agent admin backend; do openssl rand -hex 16 > $name.token; done
#   kubectl apply -k .
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - environments.yaml
  - trainer.yaml
  - rigger.yaml
  - network-policy.yaml
images:
  - name: envrig
    newName: registry.example.com/envrig
    newTag: 0.1.0
secretGenerator:
  - name: envrig-tokens
    files:
      - agent=agent.token
      - admin=admin.token
      - backend=backend.token
configMapGenerator:
  - name: trainer-script
    files: [trainer.py]
