use apportion_core::{Config, Page, Paging, Selection};
use apportion_core_kit::*;
use apportion_types::TaskState;

/// The names in all pages of two items.
fn in_pages<T>(mut page: impl FnMut(&Paging) -> Page<T>, name: fn(T) -> String) -> Vec<String> {
    let (mut paging, mut names) = (Paging { after: None, limit: 2 }, Vec::new());
    loop {
        let Page { items, has_more } = page(&paging);
        assert!(items.len() == 2 || (items.len() == 1 && !has_more));
        paging.after = items.last().map(|(place, _)| place.clone());
        names.extend(items.into_iter().map(|(_, item)| name(item)));
        if !has_more {
            return names;
        }
    }
}

#[test]
fn pages_add_up_to_the_list_in_its_order() {
    let mut world = World::empty(Config::default());
    for name in ["a-b", "b", "a/b", "a", "a/b/c"] {
        world.set_weight(&role(name), 2.0).unwrap();
    }
    for id in ["d", "b", "a", "c"] {
        world.register_agent(agent(id, "cpus:1")).unwrap();
    }
    world.mark_agent_gone("b").unwrap();
    let view = world.view();
    assert_eq!(in_pages(|it| view.page_of_roles(it), |it| it.name.to_string()), ["a", "a/b", "a/b/c", "a-b", "b"]);
    assert_eq!(in_pages(|it| view.page_of_agents(it), |it| it.spec.id.to_string()), ["a", "c", "d", "b"]);
}

#[test]
fn tasks_that_leave_the_list_between_pages_make_no_other_go_missing() {
    let mut world = World::new("cpus:7");
    world.submit_job(job(demand("batch", "cpus:1", 7))).unwrap();
    let launches = world.place_all("a");
    let (live, mut listed) = (Selection { states: vec![TaskState::Staging], ..Selection::default() }, launches.iter());
    let page = |paging: &Paging| {
        let page = world.view().select_tasks(&live, paging, |_| true);
        world.report(listed.next().unwrap(), 1, TaskState::Finished);
        page
    };
    assert_eq!(in_pages(page, |it| it.launch.task.to_string()), Vec::from_iter(launches.iter().map(|it| &*it.task)));
}
