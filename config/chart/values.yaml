# Every value is described in docs/install.md and checked by values.schema.json.

image:
  # No image is published: `make image push` builds one and sends it to your registry.
  repository: disruption-guard
  tag: "" # the chart's appVersion
  digest: "" # wins over the tag
  pullPolicy: IfNotPresent
  pullSecrets: []

replicas: 2
# Enough for 5,000 Deployments; docs/performance.md says what to add for more.
resources:
  requests: {cpu: 50m, memory: 48Mi}
# The operator is needed most when nodes are short.
priorityClassName: system-cluster-critical
nodeSelector: {}
tolerations: []
affinity: {}
podLabels: {}
podAnnotations: {}
# Listen on IPv6, for a cluster whose pods have no IPv4 address.
ipv6: false

log:
  format: json
  level: info

# Report what would be done, with no admission objects and no right to do it.
observeOnly: false
# Close pools that refuse writes by annotating their Nodes. That does not lapse with the operator dead.
annotateNodes: false
# A label selector of the pools that guards may touch; {} is all.
nodePools: {}
# The most nodes that a full pool launches ahead of a drift; with 0, Karpenter replaces one node at a time.
launchAhead: 4

# What a tenant's guard may ask for.
limits:
  closedFor: 14d
  # The time that tenants must leave a pool open in any closedFor.
  openFor: 2h
  # A tenant's brake is raised as far as it takes to replace every node of a pool in this time.
  maxRollDuration: 24h
  within: 1h
  maxHold: 6h
  headroom:
    cpu: "32"
    memory: 128Gi
    pods: 50
    # Placeholders with spread: Node, each of which may launch a node.
    nodes: 10
    extendedResources: []

placeholders:
  # Made and deleted with the release: keep nothing else in it but pull secrets.
  namespace: disruption-guard-headroom
  image: registry.k8s.io/pause:3.10
  imagePullSecrets: []

rbac:
  # Let whoever is `admin` of a namespace write guards there.
  aggregateToAdmin: false

# What keeps our budget entries when another writer applies a pool: auto, policy, webhook or none.
poolAdmission: auto

webhooks:
  port: 9443
  timeoutSeconds: 5
  # Evictions in these namespaces never reach the operator, so single replicas there are not surged.
  exemptNamespaces: []
  # For an operator that runs outside the cluster: its address, in place of the Service.
  url: ""

networkPolicy:
  # The address ranges of the API servers. With any, nobody else may call the webhooks; metrics stay open.
  apiServerCidrs: []

crd:
  install: true

# Before `helm uninstall` deletes anything, remove all that the operator wrote.
uninstallHook: true

monitoring:
  serviceMonitor:
    enabled: false
    interval: 15s
    labels: {}
  alerts:
    enabled: false
    labels: {}
    # Where you serve docs/runbook.md.
    runbookUrl: docs/runbook.md
  dashboard:
    enabled: false
    namespace: "" # the release's
    labels: {grafana_dashboard: "1"}
