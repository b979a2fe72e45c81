"""Has the API server refuse a binding."""

from collections.abc import Iterator
from contextlib import contextmanager

from .api import Api, ApiError, Json, path_of
from .objects import new
from .waiting import until

MESSAGE = "this pod may not be bound"


@contextmanager
def refusing_to_bind(api: Api, pod: Json) -> Iterator[None]:
    """Refuses each binding of the pod, which need not exist yet, until the block ends."""
    name, version = pod["metadata"]["name"], "admissionregistration.k8s.io/v1"
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods/binding"]}
    check = {"expression": f"request.name != '{name}'", "message": MESSAGE}
    spec = {"matchConstraints": {"resourceRules": [rule]}, "validations": [check]}
    policy = new(version, "ValidatingAdmissionPolicy", {"name": name}, spec=spec)
    spec = {"policyName": name, "validationActions": ["Deny"]}
    enforcement = new(version, "ValidatingAdmissionPolicyBinding", {"name": name}, spec=spec)

    def is_refused() -> bool:
        binding = new("v1", "Binding", {"name": name}, target={"name": "any"})
        try:
            api.post(f"{path_of(pod)}/binding?dryRun=All", binding)
        except ApiError as error:
            return MESSAGE in str(error)
        return False

    api.create(policy, enforcement)
    try:
        until("the admission policy to be in force", is_refused)
        yield
    finally:
        api.delete(enforcement)
        api.delete(policy)
        until("the admission policy to be lifted", lambda: not is_refused())
