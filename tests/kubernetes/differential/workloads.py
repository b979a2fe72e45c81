"""Makes up pods, with each hard rule of placement now and then."""

from copy import deepcopy

from rig.api import Json
from rig.cleaning import NAMESPACES
from rig.objects import DEFAULT_SCHEDULER, GPU, HOSTNAME, ZONE, container, mounting, pod, required

from .clusters import CLAIMS, EFFECTS, LICENCE, NODES, RACKS, RUNTIME_CLASS, TAINT_KEYS, TAINT_VALUES, TEAMS, ZONES
from .dice import Dice

APPS = [f"app-{index}" for index in range(12)]
TOPOLOGY_KEYS = [HOSTNAME, HOSTNAME, "rack", ZONE]


def our_pods(dice: Dice, count: int) -> list[Json]:
    """Many are replicas of others, as in a real cluster, since a scheduler may treat pods that are alike as one."""
    pods: list[Json] = []
    while len(pods) < count:
        template = _pod(dice)
        pods += [deepcopy(template) for _ in range(dice.choice([1, 1, 1, 2, 3, 6]))]
    dice.shuffle(pods)
    for index, each in enumerate(pods):
        each["metadata"]["name"] = f"pod-{index}"
    return pods[:count]


def foreign_pods(dice: Dice, count: int) -> list[Json]:
    """Pods that are bound with no regard to any rule, so some overdraw their nodes. A few have ended."""
    pods = [_pod(dice) for _ in range(count)]
    for index, each in enumerate(pods):
        each["metadata"]["name"] = f"foreign-{index}"
        each["spec"] |= {"schedulerName": DEFAULT_SCHEDULER, "nodeName": dice.choice(NODES)}
        if dice.chance(0.1):
            each["status"] = {"phase": dice.choice(["Succeeded", "Failed"])}
    return pods


def _pod(dice: Dice) -> Json:
    space, app = dice.choice(NAMESPACES), dice.choice(APPS)
    spec = _containers(dice) | _node_rules(dice)
    if dice.chance(0.2):
        terms = [_pod_term(dice, app) for _ in range(dice.choice([1, 1, 2]))]
        spec["affinity"]["podAntiAffinity"] = required(terms)
    if dice.chance(0.15):
        terms = [_pod_term(dice, app) for _ in range(dice.choice([1, 1, 2]))]
        spec["affinity"]["podAffinity"] = required(terms)
    if dice.chance(0.25):
        spec["topologySpreadConstraints"] = [_spread(dice, app, key) for key in dice.some([HOSTNAME, "rack", ZONE])]
    if dice.chance(0.2):
        spec["volumes"] = mounting(*dice.some(CLAIMS[space]))
    return pod("unnamed", namespace=space, labels={"app": app, "track": dice.choice(["stable", "canary"])}, **spec)


def _containers(dice: Dice) -> Json:
    ordinary = [container(f"main-{index}", _requests(dice)) for index in range(dice.choice([1, 1, 2]))]
    initial = [container(f"init-{index}", _requests(dice)) for index in range(dice.choice([0, 0, 0, 1, 3]))]
    for each in initial:
        if dice.chance(0.5):
            each["restartPolicy"] = "Always"
    spec: Json = {"containers": ordinary, "initContainers": initial}
    if dice.chance(0.2):
        port = {"containerPort": 80, "hostPort": dice.choice([8080, 8081]), "protocol": dice.choice(["TCP", "UDP"])}
        port["hostIP"] = dice.choice(["", "0.0.0.0", "127.0.0.1", "127.0.0.2"])
        dice.choice(ordinary + initial)["ports"] = [port]
    if dice.chance(0.15):
        spec["runtimeClassName"] = RUNTIME_CLASS
    if len(ordinary + initial) == 1 and dice.chance(0.15):
        # The server wants a pod's own requests to cover those of its containers.
        spec["resources"] = {"requests": {"cpu": "3500m"}}
    return spec


def _requests(dice: Dice) -> Json:
    # A container that asks for huge pages must ask for CPU or memory too.
    requests = {"cpu": dice.choice(["0", "100m", "0.25", "500m", "1", "1", "3"])}
    for resource, probability, amounts in [
        ("memory", 0.7, ["256Mi", "1Gi", "1.5Gi", "500M", "2e9", "8Gi"]),
        (GPU, 0.08, ["1", "2"]),
        (LICENCE, 0.04, ["1", "2"]),
        ("ephemeral-storage", 0.05, ["10Gi", "15G"]),
        ("hugepages-2Mi", 0.03, ["512Mi"]),
    ]:
        if dice.chance(probability):
            requests[resource] = dice.choice(amounts)
    return requests


def _node_rules(dice: Dice) -> Json:
    rules: Json = {"affinity": {}, "tolerations": [_toleration(dice) for _ in range(dice.choice([0, 0, 1, 2]))]}
    if dice.chance(0.15):
        rules["nodeSelector"] = dice.choice([{ZONE: dice.choice(ZONES)}, {"rack": dice.choice(RACKS)}])
    if dice.chance(0.25):
        terms = [_node_term(dice) for _ in range(dice.randint(1, 2))]
        rules["affinity"]["nodeAffinity"] = required({"nodeSelectorTerms": terms})
    return rules


def _toleration(dice: Dice) -> Json:
    key = dice.choice(TAINT_KEYS)
    what = [
        {"operator": "Exists"},
        {"operator": "Exists", "key": key},
        {"operator": "Exists", "key": "node.kubernetes.io/unschedulable"},
        {"key": key, "value": dice.choice(TAINT_VALUES)},
    ]
    return dice.choice(what) | {"effect": dice.choice(["", "", *EFFECTS])}


def _node_term(dice: Dice) -> Json:
    among = dice.choice(["In", "NotIn"])
    if dice.chance(0.2):
        return dice.choice([{}, {"matchFields": [_expression("metadata.name", among, [dice.choice(NODES)])]}])
    expressions = [
        _expression(ZONE, among, dice.some(ZONES)),
        _expression("rack", dice.choice(["In", "NotIn"]), dice.some(RACKS, 4)),
        _expression("rack", dice.choice(["Exists", "DoesNotExist"]), []),
        _expression("generation", dice.choice(["Gt", "Lt"]), [dice.choice(["1", "2", "3"])]),
    ]
    return {"matchExpressions": dice.some(expressions)}


def _pod_term(dice: Dice, app: str) -> Json:
    where: list[Json] = [
        {},
        {},
        {"namespaces": dice.some(NAMESPACES)},
        {"namespaceSelector": {}},
        {"namespaceSelector": {"matchLabels": {"team": dice.choice(TEAMS)}}},
        {"namespaceSelector": {"matchLabels": {"team": dice.choice(TEAMS)}}, "namespaces": dice.some(NAMESPACES, 1)},
    ]
    term = {"topologyKey": dice.choice(TOPOLOGY_KEYS)} | dice.choice(where) | _selection(dice, app)
    if "labelSelector" in term and "matchLabelKeys" not in term and dice.chance(0.1):
        term["mismatchLabelKeys"] = ["track"]
    return term


def _spread(dice: Dice, app: str, key: str) -> Json:
    rule: Json = {"topologyKey": key, "maxSkew": dice.choice([1, 1, 2]), "whenUnsatisfiable": "DoNotSchedule"}
    for policy in ["nodeAffinityPolicy", "nodeTaintsPolicy"]:
        if dice.chance(0.5):
            rule[policy] = dice.choice(["Honor", "Ignore"])
    if dice.chance(0.1):
        rule["whenUnsatisfiable"] = "ScheduleAnyway"
    elif dice.chance(0.2):
        rule["minDomains"] = dice.choice([2, 4, 30])
    return rule | _selection(dice, app)


def _selection(dice: Dice, app: str) -> Json:
    """The fields of a term that say which pods it is about. Most often they are those of the pod's own app."""
    if dice.chance(0.06):
        return dice.choice([{}, {"labelSelector": {}}])
    selectors: list[Json] = [
        {"matchLabels": {"app": app}},
        {"matchLabels": {"app": dice.choice(APPS)}},
        {"matchExpressions": [_expression("app", "In", sorted({app, *dice.some(APPS)}))]},
        {"matchExpressions": [_expression("app", "NotIn", dice.sample(APPS, 9)), _expression("app", "Exists", [])]},
    ]
    selection: Json = {"labelSelector": dice.choices(selectors, weights=[5, 2, 2, 1])[0]}
    if dice.chance(0.15):
        selection["matchLabelKeys"] = ["track"]
    return selection


def _expression(key: str, operator: str, values: list[str]) -> Json:
    return {"key": key, "operator": operator, "values": values}
