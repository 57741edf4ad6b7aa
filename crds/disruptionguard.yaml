# Generated from crds/src by `make generate`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: disruptionguards.disruptionguard.dev
spec:
  group: disruptionguard.dev
  names:
    kind: DisruptionGuard
    plural: disruptionguards
    shortNames:
    - dg
    singular: disruptionguard
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.state
      name: State
      type: string
    - jsonPath: .status.workloads.protected
      name: Protected
      type: integer
    - jsonPath: .status.workloads.unprotected
      name: Unprotected
      type: integer
    - jsonPath: .status.findingCount
      name: Findings
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Lets Karpenter remove nodes without taking this namespace's services down.
        properties:
          spec:
            description: >-
              What Karpenter may do to this namespace's services, and when. An empty spec is
              a complete policy.
            properties:
              blackouts:
                description: Times at which Karpenter may not disrupt nodes.
                items:
                  properties:
                    days:
                      description: The days on which it starts, such as Mon or monday. All days when omitted.
                      items:
                        maxLength: 16
                        type: string
                      maxItems: 7
                      minItems: 1
                      nullable: true
                      type: array
                    duration:
                      description: How long it lasts from each hit of the schedule, such as 90m or 2d.
                      maxLength: 32
                      nullable: true
                      type: string
                    end:
                      description: A date, which is included whole, or a date and time.
                      maxLength: 40
                      nullable: true
                      type: string
                    except:
                      description: Dates on which it does not start, such as 2027-03-01.
                      items:
                        maxLength: 16
                        type: string
                      maxItems: 366
                      nullable: true
                      type: array
                    from:
                      description: The local time at which it starts, such as 9:00.
                      maxLength: 16
                      nullable: true
                      type: string
                    name:
                      description: Shown in status and events.
                      maxLength: 63
                      nullable: true
                      type: string
                    reasons:
                      description: The reasons that it governs. Drifted and Underutilized when omitted.
                      items:
                        enum:
                        - Drifted
                        - Underutilized
                        - Empty
                        type: string
                      maxItems: 3
                      minItems: 1
                      nullable: true
                      type: array
                    schedule:
                      description: A five-field cron schedule, in local time.
                      maxLength: 256
                      nullable: true
                      type: string
                    start:
                      description: A date, or a date and time. An offset overrides the zone.
                      maxLength: 40
                      nullable: true
                      type: string
                    timeZone:
                      description: Takes the place of `spec.timeZone`.
                      maxLength: 64
                      nullable: true
                      type: string
                      x-kubernetes-validations:
                      - message: use an IANA name such as Asia/Seoul, Europe/Berlin or UTC
                        rule: timestamp('2030-01-01T00:00:00Z').getHours(self) >= 0
                    to:
                      description: >-
                        The local time at which it ends, up to 24:00. It is on the next day unless it
                        is after `from`.
                      maxLength: 16
                      nullable: true
                      type: string
                  type: object
                  x-kubernetes-validations:
                  - message: "a window has exactly one form: keep days/from/to, or schedule/duration, or start/end"
                    rule: "[has(self.days) || has(self.from) || has(self.to) || has(self.except), has(self.schedule) || has(self.duration), has(self.start) || has(self.end)].exists_one(form, form)"
                  - message: set both from and to, or neither for whole days
                    rule: has(self.from) == has(self.to)
                  - message: set both schedule and duration
                    rule: has(self.schedule) == has(self.duration)
                  - message: set both start and end
                    rule: has(self.start) == has(self.end)
                  - fieldPath: .end
                    message: "end is before start: swap them, or correct the year"
                    rule: "!has(self.start) || !has(self.end) || [self.start, self.end].exists(t, size(t) < 10 || size(t) > 19) || self.start.substring(0, 10) <= self.end.substring(0, 10)"
                maxItems: 64
                type: array
              brake:
                default:
                  enabled: true
                  hold: 15m
                  maxHold: 1h
                  nodes: 20%
                  pendingPods: 20
                  within: 5m
                description: How many nodes a pool may lose, and what happens when it loses more.
                properties:
                  enabled:
                    default: true
                    description: False means no cap, no pacing and no hold.
                    type: boolean
                  hold:
                    default: 15m
                    description: >-
                      A tripped brake holds at least this long, and then until the workloads that
                      lost pods have recovered.
                    maxLength: 32
                    type: string
                  maxHold:
                    default: 1h
                    description: A tripped brake releases after this long, recovered or not.
                    maxLength: 32
                    type: string
                  nodes:
                    default: 20%
                    description: "What a pool may lose in any period: a count, or a percentage of its largest size in that period."
                    nullable: true
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: "zero would close the pool for ever: use 1 or more, or a blackout"
                      rule: "!(self in [dyn(0), dyn('0'), dyn('0%')])"
                  pendingPods:
                    default: 20
                    description: >-
                      The brake also trips when a node was lost and this many guarded pods have been
                      unschedulable for two minutes.
                    format: int32
                    minimum: 1.0
                    type: integer
                  within:
                    default: 5m
                    description: The length of that period.
                    maxLength: 32
                    type: string
                type: object
              expiry:
                default: RotateEarly
                description: >-
                  For nodes that would expire in closed time. `RotateEarly` replaces them before
                  it, and `Report` names them.
                enum:
                - RotateEarly
                - Report
                type: string
              headroom:
                description: >-
                  Spare room, held by placeholder pods until a real pod preempts them. The
                  largest active entry wins.
                items:
                  properties:
                    during:
                      description: The entry is active only in this window.
                      nullable: true
                      properties:
                        days:
                          description: The days on which it starts, such as Mon or monday. All days when omitted.
                          items:
                            maxLength: 16
                            type: string
                          maxItems: 7
                          minItems: 1
                          nullable: true
                          type: array
                        duration:
                          description: How long it lasts from each hit of the schedule, such as 90m or 2d.
                          maxLength: 32
                          nullable: true
                          type: string
                        end:
                          description: A date, which is included whole, or a date and time.
                          maxLength: 40
                          nullable: true
                          type: string
                        except:
                          description: Dates on which it does not start, such as 2027-03-01.
                          items:
                            maxLength: 16
                            type: string
                          maxItems: 366
                          nullable: true
                          type: array
                        from:
                          description: The local time at which it starts, such as 9:00.
                          maxLength: 16
                          nullable: true
                          type: string
                        name:
                          description: Shown in status and events.
                          maxLength: 63
                          nullable: true
                          type: string
                        reasons:
                          description: The reasons that it governs. Drifted and Underutilized when omitted.
                          items:
                            enum:
                            - Drifted
                            - Underutilized
                            - Empty
                            type: string
                          maxItems: 3
                          minItems: 1
                          nullable: true
                          type: array
                        schedule:
                          description: A five-field cron schedule, in local time.
                          maxLength: 256
                          nullable: true
                          type: string
                        start:
                          description: A date, or a date and time. An offset overrides the zone.
                          maxLength: 40
                          nullable: true
                          type: string
                        timeZone:
                          description: Takes the place of `spec.timeZone`.
                          maxLength: 64
                          nullable: true
                          type: string
                          x-kubernetes-validations:
                          - message: use an IANA name such as Asia/Seoul, Europe/Berlin or UTC
                            rule: timestamp('2030-01-01T00:00:00Z').getHours(self) >= 0
                        to:
                          description: >-
                            The local time at which it ends, up to 24:00. It is on the next day unless it
                            is after `from`.
                          maxLength: 16
                          nullable: true
                          type: string
                      type: object
                      x-kubernetes-validations:
                      - message: "a window has exactly one form: keep days/from/to, or schedule/duration, or start/end"
                        rule: "[has(self.days) || has(self.from) || has(self.to) || has(self.except), has(self.schedule) || has(self.duration), has(self.start) || has(self.end)].exists_one(form, form)"
                      - message: set both from and to, or neither for whole days
                        rule: has(self.from) == has(self.to)
                      - message: set both schedule and duration
                        rule: has(self.schedule) == has(self.duration)
                      - message: set both start and end
                        rule: has(self.start) == has(self.end)
                      - fieldPath: .end
                        message: "end is before start: swap them, or correct the year"
                        rule: "!has(self.start) || !has(self.end) || [self.start, self.end].exists(t, size(t) < 10 || size(t) > 19) || self.start.substring(0, 10) <= self.end.substring(0, 10)"
                    holdPeak:
                      description: Fills the gap between the current replicas and their peak in this long.
                      maxLength: 32
                      nullable: true
                      type: string
                    name:
                      description: Shown in findings.
                      maxLength: 63
                      nullable: true
                      type: string
                    selector:
                      description: Narrows the entry to some of the guard's workloads.
                      nullable: true
                      properties:
                        matchExpressions:
                          description: >-
                            matchExpressions is a list of label selector requirements. The requirements are
                            ANDed.
                          items:
                            description: >-
                              A label selector requirement is a selector that contains values, a key, and an
                              operator that relates the key and values.
                            properties:
                              key:
                                description: key is the label key that the selector applies to.
                                type: string
                              operator:
                                description: >-
                                  operator represents a key's relationship to a set of values. Valid operators
                                  are In, NotIn, Exists and DoesNotExist.
                                type: string
                              values:
                                description: >-
                                  values is an array of string values. If the operator is In or NotIn, the values
                                  array must be non-empty. If the operator is Exists or DoesNotExist, the values
                                  array must be empty. This array is replaced during a strategic merge patch.
                                items:
                                  type: string
                                type: array
                            required:
                            - key
                            - operator
                            type: object
                          type: array
                        matchLabels:
                          additionalProperties:
                            type: string
                          description: >-
                            matchLabels is a map of {key,value} pairs. A single {key,value} in the
                            matchLabels map is equivalent to an element of matchExpressions, whose key field is
                            "key", the operator is "In", and the values array contains only "value". The
                            requirements are ANDed.
                          type: object
                      type: object
                    size:
                      description: >-
                        A count of placeholders, or a percentage of the requests of the workloads that
                        may run in the same places.
                      nullable: true
                      x-kubernetes-int-or-string: true
                    spread:
                      default: Zone
                      description: >-
                        Zone prefers different zones. Node puts one placeholder on a node, which
                        guarantees that many nodes.
                      enum:
                      - Zone
                      - Node
                      type: string
                    whileBraking:
                      default: false
                      description: The entry is active only while the brake holds.
                      type: boolean
                  type: object
                  x-kubernetes-validations:
                  - message: set either size or holdPeak
                    rule: has(self.size) != has(self.holdPeak)
                maxItems: 16
                type: array
              leadTime:
                default: 20m
                description: A blackout closes the pool this much early, so that drains under way can finish.
                maxLength: 32
                type: string
              maintenanceWindows:
                description: >-
                  Times at which Karpenter may disrupt nodes. A reason named here is closed at
                  all other times.
                items:
                  properties:
                    days:
                      description: The days on which it starts, such as Mon or monday. All days when omitted.
                      items:
                        maxLength: 16
                        type: string
                      maxItems: 7
                      minItems: 1
                      nullable: true
                      type: array
                    duration:
                      description: How long it lasts from each hit of the schedule, such as 90m or 2d.
                      maxLength: 32
                      nullable: true
                      type: string
                    end:
                      description: A date, which is included whole, or a date and time.
                      maxLength: 40
                      nullable: true
                      type: string
                    except:
                      description: Dates on which it does not start, such as 2027-03-01.
                      items:
                        maxLength: 16
                        type: string
                      maxItems: 366
                      nullable: true
                      type: array
                    from:
                      description: The local time at which it starts, such as 9:00.
                      maxLength: 16
                      nullable: true
                      type: string
                    name:
                      description: Shown in status and events.
                      maxLength: 63
                      nullable: true
                      type: string
                    reasons:
                      description: The reasons that it governs. Drifted and Underutilized when omitted.
                      items:
                        enum:
                        - Drifted
                        - Underutilized
                        - Empty
                        type: string
                      maxItems: 3
                      minItems: 1
                      nullable: true
                      type: array
                    schedule:
                      description: A five-field cron schedule, in local time.
                      maxLength: 256
                      nullable: true
                      type: string
                    start:
                      description: A date, or a date and time. An offset overrides the zone.
                      maxLength: 40
                      nullable: true
                      type: string
                    timeZone:
                      description: Takes the place of `spec.timeZone`.
                      maxLength: 64
                      nullable: true
                      type: string
                      x-kubernetes-validations:
                      - message: use an IANA name such as Asia/Seoul, Europe/Berlin or UTC
                        rule: timestamp('2030-01-01T00:00:00Z').getHours(self) >= 0
                    to:
                      description: >-
                        The local time at which it ends, up to 24:00. It is on the next day unless it
                        is after `from`.
                      maxLength: 16
                      nullable: true
                      type: string
                  type: object
                  x-kubernetes-validations:
                  - message: "a window has exactly one form: keep days/from/to, or schedule/duration, or start/end"
                    rule: "[has(self.days) || has(self.from) || has(self.to) || has(self.except), has(self.schedule) || has(self.duration), has(self.start) || has(self.end)].exists_one(form, form)"
                  - message: set both from and to, or neither for whole days
                    rule: has(self.from) == has(self.to)
                  - message: set both schedule and duration
                    rule: has(self.schedule) == has(self.duration)
                  - message: set both start and end
                    rule: has(self.start) == has(self.end)
                  - fieldPath: .end
                    message: "end is before start: swap them, or correct the year"
                    rule: "!has(self.start) || !has(self.end) || [self.start, self.end].exists(t, size(t) < 10 || size(t) > 19) || self.start.substring(0, 10) <= self.end.substring(0, 10)"
                maxItems: 64
                type: array
              mode:
                default: Enforce
                description: >-
                  Enforce acts. Observe only reports what would be done, in status, events and
                  metrics.
                enum:
                - Enforce
                - Observe
                type: string
              nodePools:
                description: |-
                  Applies the windows and the brake to these NodePools, whoever runs on them. Empty selects all. Only a guard in
                  the operator's namespace may set it.
                nullable: true
                properties:
                  matchExpressions:
                    description: >-
                      matchExpressions is a list of label selector requirements. The requirements are
                      ANDed.
                    items:
                      description: >-
                        A label selector requirement is a selector that contains values, a key, and an
                        operator that relates the key and values.
                      properties:
                        key:
                          description: key is the label key that the selector applies to.
                          type: string
                        operator:
                          description: >-
                            operator represents a key's relationship to a set of values. Valid operators
                            are In, NotIn, Exists and DoesNotExist.
                          type: string
                        values:
                          description: >-
                            values is an array of string values. If the operator is In or NotIn, the values
                            array must be non-empty. If the operator is Exists or DoesNotExist, the values
                            array must be empty. This array is replaced during a strategic merge patch.
                          items:
                            type: string
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                    type: array
                  matchLabels:
                    additionalProperties:
                      type: string
                    description: >-
                      matchLabels is a map of {key,value} pairs. A single {key,value} in the
                      matchLabels map is equivalent to an element of matchExpressions, whose key field is
                      "key", the operator is "In", and the values array contains only "value". The
                      requirements are ANDed.
                    type: object
                type: object
              overrides:
                description: Other settings for some workloads. The first match wins.
                items:
                  properties:
                    podBudget:
                      description: Takes the place of `spec.podBudget`, whole.
                      nullable: true
                      properties:
                        blockTimeout:
                          description: |-
                            How long pods that were already unready may keep a node from being drained. One Ready pod at a time may then be
                            evicted. 0s is never. When unset: 1h, but never for a StatefulSet, a volume claim or crash-looping pods.
                          maxLength: 32
                          nullable: true
                          type: string
                        enabled:
                          default: true
                          description: False keeps no PodDisruptionBudget.
                          type: boolean
                        maxUnavailable:
                          description: "A count or a percentage, rounded up. When unset: 25% for Deployments and 1 for StatefulSets."
                          nullable: true
                          x-kubernetes-int-or-string: true
                          x-kubernetes-validations:
                          - message: "zero would block every drain: use 1 or more, or a blackout"
                            rule: "!(self in [dyn(0), dyn('0'), dyn('0%')])"
                        minAvailable:
                          description: >-
                            A count or a percentage, rounded up. It gives way to one unavailable pod at any
                            scale where it would block.
                          nullable: true
                          x-kubernetes-int-or-string: true
                        unhealthyPodEvictionPolicy:
                          default: AlwaysAllow
                          description: "`AlwaysAllow` lets a pod that is not Ready be evicted, so that it cannot block its node."
                          enum:
                          - AlwaysAllow
                          - IfHealthyBudget
                          type: string
                      type: object
                      x-kubernetes-validations:
                      - message: set maxUnavailable or minAvailable, not both
                        rule: "!has(self.maxUnavailable) || !has(self.minAvailable)"
                    selector:
                      description: The pods whose workloads this applies to.
                      properties:
                        matchExpressions:
                          description: >-
                            matchExpressions is a list of label selector requirements. The requirements are
                            ANDed.
                          items:
                            description: >-
                              A label selector requirement is a selector that contains values, a key, and an
                              operator that relates the key and values.
                            properties:
                              key:
                                description: key is the label key that the selector applies to.
                                type: string
                              operator:
                                description: >-
                                  operator represents a key's relationship to a set of values. Valid operators
                                  are In, NotIn, Exists and DoesNotExist.
                                type: string
                              values:
                                description: >-
                                  values is an array of string values. If the operator is In or NotIn, the values
                                  array must be non-empty. If the operator is Exists or DoesNotExist, the values
                                  array must be empty. This array is replaced during a strategic merge patch.
                                items:
                                  type: string
                                type: array
                            required:
                            - key
                            - operator
                            type: object
                          type: array
                        matchLabels:
                          additionalProperties:
                            type: string
                          description: >-
                            matchLabels is a map of {key,value} pairs. A single {key,value} in the
                            matchLabels map is equivalent to an element of matchExpressions, whose key field is
                            "key", the operator is "In", and the values array contains only "value". The
                            requirements are ANDed.
                          type: object
                      type: object
                    singletons:
                      description: Takes the place of `spec.singletons`.
                      enum:
                      - Surge
                      - Pin
                      - Allow
                      - null
                      nullable: true
                      type: string
                  required:
                  - selector
                  type: object
                maxItems: 64
                type: array
              podBudget:
                default:
                  enabled: true
                  unhealthyPodEvictionPolicy: AlwaysAllow
                description: The PodDisruptionBudget kept for each Deployment and StatefulSet.
                properties:
                  blockTimeout:
                    description: |-
                      How long pods that were already unready may keep a node from being drained. One Ready pod at a time may then be
                      evicted. 0s is never. When unset: 1h, but never for a StatefulSet, a volume claim or crash-looping pods.
                    maxLength: 32
                    nullable: true
                    type: string
                  enabled:
                    default: true
                    description: False keeps no PodDisruptionBudget.
                    type: boolean
                  maxUnavailable:
                    description: "A count or a percentage, rounded up. When unset: 25% for Deployments and 1 for StatefulSets."
                    nullable: true
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: "zero would block every drain: use 1 or more, or a blackout"
                      rule: "!(self in [dyn(0), dyn('0'), dyn('0%')])"
                  minAvailable:
                    description: >-
                      A count or a percentage, rounded up. It gives way to one unavailable pod at any
                      scale where it would block.
                    nullable: true
                    x-kubernetes-int-or-string: true
                  unhealthyPodEvictionPolicy:
                    default: AlwaysAllow
                    description: "`AlwaysAllow` lets a pod that is not Ready be evicted, so that it cannot block its node."
                    enum:
                    - AlwaysAllow
                    - IfHealthyBudget
                    type: string
                type: object
                x-kubernetes-validations:
                - message: set maxUnavailable or minAvailable, not both
                  rule: "!has(self.maxUnavailable) || !has(self.minAvailable)"
              selector:
                description: >-
                  The pods of this namespace to guard, with their workloads. Empty selects all
                  but those of DaemonSets.
                nullable: true
                properties:
                  matchExpressions:
                    description: >-
                      matchExpressions is a list of label selector requirements. The requirements are
                      ANDed.
                    items:
                      description: >-
                        A label selector requirement is a selector that contains values, a key, and an
                        operator that relates the key and values.
                      properties:
                        key:
                          description: key is the label key that the selector applies to.
                          type: string
                        operator:
                          description: >-
                            operator represents a key's relationship to a set of values. Valid operators
                            are In, NotIn, Exists and DoesNotExist.
                          type: string
                        values:
                          description: >-
                            values is an array of string values. If the operator is In or NotIn, the values
                            array must be non-empty. If the operator is Exists or DoesNotExist, the values
                            array must be empty. This array is replaced during a strategic merge patch.
                          items:
                            type: string
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                    type: array
                  matchLabels:
                    additionalProperties:
                      type: string
                    description: >-
                      matchLabels is a map of {key,value} pairs. A single {key,value} in the
                      matchLabels map is equivalent to an element of matchExpressions, whose key field is
                      "key", the operator is "In", and the values array contains only "value". The
                      requirements are ANDed.
                    type: object
                type: object
              singletons:
                default: Surge
                description: |-
                  For workloads of one replica. Surge starts a replacement before an eviction, Pin keeps Karpenter off the
                  node, and Allow accepts the gap. Surge also covers pods that the guard's PDB holds on a draining node.
                enum:
                - Surge
                - Pin
                - Allow
                type: string
              timeZone:
                description: The IANA time zone of the windows. Required once any window exists.
                maxLength: 64
                nullable: true
                type: string
                x-kubernetes-validations:
                - message: use an IANA name such as Asia/Seoul, Europe/Berlin or UTC
                  rule: timestamp('2030-01-01T00:00:00Z').getHours(self) >= 0
            type: object
            x-kubernetes-validations:
            - fieldPath: .timeZone
              message: "a window needs a time zone: set spec.timeZone, for example to Asia/Seoul or UTC"
              rule: >-
                has(self.timeZone) || ((!has(self.blackouts) || self.blackouts.all(w,
                has(w.timeZone))) && (!has(self.maintenanceWindows) || self.maintenanceWindows.all(w,
                has(w.timeZone))) && (!has(self.headroom) || self.headroom.all(h, !has(h.during) ||
                has(h.during.timeZone))))
          status:
            default:
              observedGeneration: -1
            nullable: true
            properties:
              conditions:
                description: "Ready: the policy is in force. Blackout and Braking: pools are closed, with the cause and the end."
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              evictionWebhook:
                description: >-
                  Whether evictions in this namespace reach the operator. Single replicas are
                  surged only if they do.
                enum:
                - Reachable
                - Unreachable
                - Exempt
                - null
                nullable: true
                type: string
              findingCount:
                description: How many findings there are in all.
                format: int64
                nullable: true
                type: integer
              findings:
                description: The first 20 findings, errors first. `disruption-guard check` lists them all.
                items:
                  properties:
                    code:
                      type: string
                    fix:
                      type: string
                    kind:
                      type: string
                    message:
                      type: string
                    name:
                      type: string
                    severity:
                      enum:
                      - error
                      - warning
                      type: string
                  required:
                  - code
                  - fix
                  - kind
                  - message
                  - name
                  - severity
                  type: object
                type: array
              observedGeneration:
                description: The generation of the spec that this status describes.
                format: int64
                nullable: true
                type: integer
              placeholders:
                description: The placeholder pods that hold headroom.
                nullable: true
                properties:
                  ready:
                    format: int64
                    type: integer
                  wanted:
                    format: int64
                    type: integer
                required:
                - ready
                - wanted
                type: object
              pools:
                description: The NodePools that this guard reaches.
                items:
                  properties:
                    budgets:
                      description: What the pool's budgets allow now, for each reason.
                      items:
                        properties:
                          allowed:
                            description: How many nodes may be going at once. Absent when unlimited.
                            format: int64
                            nullable: true
                            type: integer
                          limitedBy:
                            description: What sets that number.
                            enum:
                            - Freeze
                            - Hold
                            - Window
                            - Pacing
                            - PoolBudget
                            - Drift
                            - Cap
                            - null
                            nullable: true
                            type: string
                          reason:
                            enum:
                            - Drifted
                            - Underutilized
                            - Empty
                            type: string
                        required:
                        - reason
                        type: object
                      type: array
                    keptBy:
                      description: What keeps the guard's entries on the pool when its owner writes it.
                      enum:
                      - AdmissionPolicy
                      - Webhook
                      - Operator
                      - NodeAnnotations
                      - Nothing
                      type: string
                    name:
                      type: string
                    nextChange:
                      description: When that next changes.
                      format: date-time
                      nullable: true
                      type: string
                    writtenUntil:
                      description: Windows that start before this time are on the pool, and need no operator.
                      format: date-time
                      nullable: true
                      type: string
                  required:
                  - budgets
                  - keptBy
                  - name
                  type: object
                type: array
              state:
                description: The conditions in one word.
                enum:
                - Guarding
                - Observing
                - Blackout
                - Braking
                - Degraded
                - null
                nullable: true
                type: string
              workloads:
                description: The selected workloads, by whether a drain can take them down.
                nullable: true
                properties:
                  protected:
                    format: int64
                    type: integer
                  unprotected:
                    format: int64
                    type: integer
                required:
                - protected
                - unprotected
                type: object
            type: object
        required:
        - spec
        title: DisruptionGuard
        type: object
    served: true
    storage: true
    subresources:
      status: {}
