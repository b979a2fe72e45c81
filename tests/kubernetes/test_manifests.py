"""The manifests ask for little. The other tests show that it is enough."""

import json

from rig.case import ClusterTest
from rig.objects import namespace, new


class Manifests(ClusterTest):
    def rights(self, account):
        """What the account may do in kube-system beyond what any may, as (verb, resource, names)."""

        def rules(name):
            file = self.plane.directory / "review.json"
            review = new("authorization.k8s.io/v1", "SelfSubjectRulesReview", {}, spec={"namespace": "kube-system"})
            file.write_text(json.dumps(review))
            user = f"--as=system:serviceaccount:kube-system:{name}"
            answer = json.loads(self.plane.kubectl("create", "-f", file, user, "--validate=false", "--output=json"))
            return {
                (verb, resource, *rule.get("resourceNames", []))
                for rule in answer["status"]["resourceRules"]
                for verb in rule["verbs"]
                for resource in rule["resources"]
            }

        return rules(account) - rules("nobody")

    def test_the_observer_only_reads_and_the_scheduler_writes_little(self):
        observer = self.rights("apportion-observer")
        self.assertEqual({verb for verb, *_ in observer}, {"list", "watch"})
        self.assertEqual({resource for _, resource in observer} & {"*", "secrets", "configmaps"}, set())
        self.assertEqual(
            self.rights("apportion") - observer,
            {
                ("create", "pods/binding"),
                ("create", "pods/eviction"),
                ("create", "events"),
                ("patch", "pods/status"),
                ("create", "leases"),
                ("get", "leases", "apportion"),
                ("update", "leases", "apportion"),
            },
        )

    def test_the_pods_meet_the_restricted_security_standard(self):
        self.api.create(namespace("restricted", {"pod-security.kubernetes.io/enforce": "restricted"}))
        for name in ["apportion", "apportion-observer"]:
            template = self.api.get(f"/apis/apps/v1/namespaces/kube-system/deployments/{name}")["spec"]["template"]
            pod = new("v1", "Pod", {"name": name, "namespace": "restricted"}, spec=template["spec"])
            self.assertTrue(self.api.would_create(pod))
            del pod["spec"]["securityContext"]
            self.assertFalse(self.api.would_create(pod))
