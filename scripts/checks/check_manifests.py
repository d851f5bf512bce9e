"""Check deploy/kubernetes against the published schemas, refusing unknown fields.

Run from the repository's root. Needs Go, and: pip install kubernetes-validate
"""

import json
import subprocess
from pathlib import Path
from typing import Any

import jsonschema
import kubernetes_validate
import yaml

KUBERNETES = "1.34"
EXTENSION = "sigs.k8s.io/gateway-api-inference-extension@v1.1.0"
POOL_DEFINITION = "config/crd/bases/inference.networking.k8s.io_inferencepools.yaml"


def closed(schema: Any) -> Any:
    """Refuse the fields that the API server would drop."""
    if not isinstance(schema, dict):
        return schema
    inner = {key: closed(value) for key, value in schema.items()}
    return inner | {"additionalProperties": False} if "properties" in schema else inner


def check_pool(resource: dict[str, Any]) -> None:
    module = json.loads(
        subprocess.check_output(["go", "mod", "download", "-json", EXTENSION])
    )
    definition = yaml.safe_load(Path(module["Dir"], POOL_DEFINITION).read_bytes())[
        "spec"
    ]
    versions = {f"{definition['group']}/{v['name']}": v for v in definition["versions"]}
    schema = versions[resource["apiVersion"]]["schema"]["openAPIV3Schema"]
    jsonschema.validate(resource, closed(schema))


def main() -> None:
    for path in sorted(Path("deploy/kubernetes").iterdir()):
        for resource in yaml.safe_load_all(path.read_bytes()):
            if resource["kind"] == "InferencePool":
                check_pool(resource)
            else:
                kubernetes_validate.validate(resource, KUBERNETES, strict=True)
            print(f"{path}: {resource['kind']} is valid")


if __name__ == "__main__":
    main()
