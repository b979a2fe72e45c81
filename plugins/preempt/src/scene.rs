//! The cluster as it will be once the preemptions that are under way have run their course.

use std::cell::{Cell, OnceCell};
use std::collections::{BTreeMap, BTreeSet};

use apportion_plugin::{
    AgentId, Budget, Cluster, Fate, Forecast, Holding, PlaceholderId, RequestId, ResourceId, RoleId, RoleSums, TaskId,
};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::floors::Floors;
use crate::grounds::Survey;
use crate::loans::Loans;

pub(crate) struct Scene<'a> {
    pub(crate) cluster: &'a Cluster,
    pub(crate) forecast: Forecast<'a>,
    pub(crate) floors: Floors,
    pub(crate) survey: Survey,
    /// What roles will consume on top of what they do.
    pub(crate) promised: RoleSums,
    /// What they will give back through victims that have been named.
    pub(crate) doomed: RoleSums,
    /// A measure of the work done in this round.
    pub(crate) steps: Cell<usize>,
    unfilled: BTreeMap<AgentId, Vec<PlaceholderId>>,
    /// The unfilled placeholders for which enough is coming free.
    funded: FxHashSet<PlaceholderId>,
    /// The members of each gang, by its serial.
    gangs: OnceCell<FxHashMap<u64, Vec<Holding>>>,
    loans: OnceCell<Loans>,
}

impl<'a> Scene<'a> {
    pub(crate) fn new(cluster: &'a Cluster) -> Self {
        let mut scene = Self {
            cluster,
            forecast: Forecast::new(cluster),
            floors: Floors::default(),
            survey: Survey::default(),
            gangs: OnceCell::new(),
            loans: OnceCell::new(),
            promised: RoleSums::default(),
            steps: Cell::new(0),
            doomed: RoleSums::default(),
            unfilled: BTreeMap::new(),
            funded: FxHashSet::default(),
        };
        let doomed = BTreeSet::from_iter(cluster.doomed_tasks().flat_map(|id| scene.with_gang(Holding::Task(id))));
        for task in doomed {
            scene.forecast.vacate(task);
            scene.floors.count(cluster, task, 1);
            scene.doomed.add(cluster, task.role(cluster), &task.lots(cluster).unreserved(), 1);
        }
        // The host fills a preemption's placeholder before one that merely gathers.
        let mut placeholders: Vec<_> =
            cluster.requests_with_placeholders().flat_map(|id| cluster.placeholders_of(id)).collect();
        placeholders.sort_by_key(|(_, it)| (!it.preempts, cluster[it.request].serial));
        placeholders.into_iter().for_each(|(id, _)| scene.add_placeholder(id));
        scene
    }

    fn add_placeholder(&mut self, id: PlaceholderId) {
        let (cluster, placeholder) = (self.cluster, &self.cluster[id]);
        self.floors.count(cluster, Holding::Placeholder(id), 1);
        if placeholder.is_full {
            return;
        }
        let (agent, role) = (placeholder.agent, Holding::Placeholder(id).role(cluster));
        let mut lacking = cluster[cluster[placeholder.request].shape].size.clone();
        lacking -= &placeholder.lots.amounts();
        self.unfilled.entry(agent).or_default().push(id);
        if self.forecast.seats(agent, &[], role, &lacking, &Budget::default()).count > 0 {
            self.forecast.expect(agent, role, &lacking, 1);
            self.promised.add(cluster, role, &lacking, 1);
            self.funded.insert(id);
        }
    }

    /// All that is lost with a holding: itself, or every member of its gang.
    pub(crate) fn with_gang(&self, holding: Holding) -> Vec<Holding> {
        let cluster = self.cluster;
        let gangs = || {
            let mut gangs = FxHashMap::<_, Vec<_>>::default();
            let members = cluster.tasks().iter().filter(|(_, task)| task.job().gang);
            members.for_each(|(id, task)| gangs.entry(task.serial).or_default().push(Holding::Task(id)));
            gangs
        };
        match holding {
            Holding::Task(id) if cluster[id].job().gang => self.gangs.get_or_init(gangs)[&cluster[id].serial].clone(),
            _ => vec![holding],
        }
    }

    pub(crate) fn loans(&self) -> &Loans {
        self.loans.get_or_init(|| Loans::of(self.cluster))
    }

    /// How much of `resource` a task holds with its gang, if the guarantee of `role` does not cover all of that.
    pub(crate) fn borrowed_by(&self, holding: Holding, role: RoleId, resource: ResourceId) -> i64 {
        match holding {
            Holding::Task(id) if self.loans().has(&self.cluster[id], role, resource) => {
                self.with_gang(holding).iter().map(|it| it.lots(self.cluster).unreserved()[resource]).sum()
            }
            _ => 0,
        }
    }

    pub(crate) fn are_one_gang(&self, one: Holding, other: Holding) -> bool {
        let (Holding::Task(one), Holding::Task(other)) = (one, other) else { return false };
        self.cluster[one].job().gang && self.cluster[one].serial == self.cluster[other].serial
    }

    pub(crate) fn is_funded(&self, id: PlaceholderId) -> bool {
        self.funded.contains(&id)
    }

    /// The requests whose marked victims must not die after all: because that would now take work that
    /// a guarantee covers, or would no longer make enough room.
    pub(crate) fn unsound_requests(&self) -> BTreeSet<RequestId> {
        let cluster = self.cluster;
        let mut marked: BTreeMap<AgentId, Vec<TaskId>> = BTreeMap::new();
        for id in cluster.doomed_tasks().filter(|&id| cluster[id].fate == Fate::Marked) {
            marked.entry(cluster[id].agent).or_default().push(id);
        }
        let mut unsound = BTreeSet::new();
        for (agent, victims) in marked {
            let Some(unfilled) = self.unfilled.get(&agent) else { continue };
            let is_any_funded = unfilled.iter().any(|&id| self.is_funded(id));
            let is_gathering = |id| is_any_funded && !self.is_funded(id) && !cluster[id].preempts;
            let takers: Vec<_> = unfilled.iter().copied().filter(|&id| !is_gathering(id)).collect();
            let may_die = |&victim: &TaskId| {
                let mut roles = takers.iter().map(|&id| Holding::Placeholder(id).role(cluster));
                let has_borrowed = |role, resource| self.borrowed_by(Holding::Task(victim), role, resource);
                roles
                    .any(|taker| self.floors.hold(cluster, (Holding::Task(victim), &[]), taker, |_| true, has_borrowed))
            };
            let may_all_die = victims.iter().all(may_die);
            unsound.extend(
                takers.iter().filter(|&&id| !may_all_die || !self.is_funded(id)).map(|&id| cluster[id].request),
            );
        }
        unsound
    }
}
