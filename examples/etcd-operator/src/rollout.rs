//! Rolls members one at a time, by lowering the StatefulSet's partition.

/// What matters of a member's pod.
#[derive(Clone, Copy, Default)]
pub struct Member {
    pub healthy: bool,
    pub updated: bool,
}

/// Members from `partition` up have been let go. The next is when all the others are healthy.
///
/// Its own health does not count, or a bad change could never be taken back.
pub fn next_partition(partition: usize, members: &[Member]) -> usize {
    let Some(next) = partition.min(members.len()).checked_sub(1) else { return 0 };
    let (earlier, later) = (&members[..next], &members[next + 1..]);
    let is_safe = earlier.iter().all(|member| member.healthy)
        && later.iter().all(|member| member.healthy && member.updated);
    if is_safe { next } else { partition }
}

#[cfg(test)]
mod tests {
    use super::*;

    const OLD: Member = Member { healthy: true, updated: false };
    const NEW: Member = Member { healthy: true, updated: true };
    const STARTING: Member = Member { healthy: false, updated: true };

    #[test]
    fn the_next_member_goes_only_when_the_last_is_back() {
        assert_eq!(next_partition(3, &[OLD, OLD, OLD]), 2);
        assert_eq!(next_partition(2, &[OLD, OLD, OLD]), 2);
        assert_eq!(next_partition(2, &[OLD, OLD, STARTING]), 2);
        assert_eq!(next_partition(2, &[OLD, OLD, NEW]), 1);
        assert_eq!(next_partition(0, &[NEW, NEW, NEW]), 0);
    }

    #[test]
    fn an_unhealthy_member_stops_the_roll_unless_it_is_next() {
        assert_eq!(next_partition(3, &[Member::default(), OLD, OLD]), 3);
        assert_eq!(next_partition(3, &[OLD, OLD, Member::default()]), 2);
    }
}
