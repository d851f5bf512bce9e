# Routes each request by the replicas' load, with the Gateway API Inference
# Extension. It needs that project's CRDs, an endpoint picker such as llm-d's as the
# Service gptpipe-picker, and an HTTPRoute whose backendRef is this pool.
apiVersion: inference.networking.k8s.io/v1
kind: InferencePool
metadata:
  name: gptpipe
spec:
  selector:
    matchLabels:
      app: gptpipe
  targetPorts:
    - number: 8080
  endpointPickerRef:
    name: gptpipe-picker
    port:
      number: 9002
    failureMode: FailOpen
