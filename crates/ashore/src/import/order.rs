//! Turns the order within DataCoolie's groups into upstreams.

use std::collections::{HashMap, HashSet};

use super::dataflow::Model;

/// Whether `from` waits for `to`, directly or not.
fn reaches(models: &[Model], from: &str, to: &str) -> bool {
    let upstreams = HashMap::<_, _>::from_iter(models.iter().map(|model| (&*model.name, &model.upstream)));
    let (mut open, mut seen) = (vec![from], HashSet::new());
    while let Some(name) = open.pop() {
        let own = upstreams.get(name).into_iter().copied().flatten();
        open.extend(own.map(String::as_str).filter(|name| seen.insert(*name)));
    }
    seen.contains(to)
}

/// A model waits for those that come just before it in its group. A stage is run on its own, so those of other stages
/// count only for a model that is alone in its own.
pub fn add_upstreams(models: &mut [Model]) {
    for at in 0..models.len() {
        let own = &models[at];
        let Some((group, place)) = own.order.clone() else { continue };
        let is_peer = |it: &&Model| it.name != own.name && it.order.as_ref().is_some_and(|(other, _)| *other == group);
        let is_alone = models.iter().filter(is_peer).all(|it| it.stage != own.stage);
        let peers = models.iter().filter(is_peer).filter(|it| is_alone || it.stage == own.stage);
        let earlier = Vec::from_iter(peers.filter_map(|it| Some((it.order.as_ref()?.1, it))).filter(|it| it.0 < place));
        let last = earlier.iter().filter(|(_, it)| !it.notes.is_blocked()).map(|(place, _)| *place).max();
        let before = earlier.iter().filter(|(place, _)| Some(*place) == last).map(|(_, it)| it.name.clone());
        let (against, along): (Vec<_>, Vec<_>) = before.partition(|name| reaches(models, name, &own.name));
        let own = &mut models[at];
        against.iter().for_each(|name| own.notes.differs(format!("it runs before {name}, which reads its table")));
        own.upstream.extend(along);
        own.upstream.sort();
        own.upstream.dedup();
    }
}
