//! Small values that the members of a group pass over the control links.

use quadrille_schedule::Rank;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::group::CommGroup;
use super::links::GroupNote;
use super::waiter::CallWaiter;
use crate::Result;

impl CommGroup {
    /// Every member's value, by rank. Each sends to each: no schedule is involved.
    pub fn allgather<T: Serialize + DeserializeOwned>(
        &self,
        mine: &T,
        waiter: &mut CallWaiter,
    ) -> Result<Vec<T>> {
        let mine = serde_json::to_value(mine).map_err(|error| invalid!("{error}"))?;
        // JSON has no NaN, for one, and that is no other rank's fault.
        T::deserialize(&mine).map_err(|error| invalid!("the value does not fit JSON: {error}"))?;
        self.tell_others(GroupNote::Mail(mine.clone()));
        let mut values = Vec::with_capacity(self.size());
        for (rank, &member) in (0..).map(Rank).zip(self.members()) {
            let value = match rank == self.rank() {
                true => mine.clone(),
                false => waiter.until(Some(rank), |group| {
                    group.inputs.get_mut(&member)?.pop_front()
                })?,
            };
            values.push(serde_json::from_value(value).map_err(|_| {
                error!(
                    Mismatch,
                    "makes another call than rank {}",
                    self.control().me.0
                )
                .blaming(member)
            })?);
        }
        Ok(values)
    }
}
