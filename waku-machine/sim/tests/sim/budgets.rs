//! What a client costs the nodes.

use std::time::Duration;

use waku_sim::machine::proto::Protocol;
use waku_sim::{ALICE, World, secs, seed, topic};

#[test]
fn an_idle_client_makes_at_most_two_store_requests_a_minute_for_each_shard() {
    // The topics of one application share a shard.
    for (applications, nodes) in
        [(&["toychat"][..], 1), (&["toychat"], 5), (&["toychat", "wallet"], 3)]
    {
        let mut world = World::new(seed(1)).nodes(nodes).clients(1);
        for application in applications {
            let topics = (0..10).map(|number| topic(format!("/{application}/2/t{number}/proto")));
            world.client(ALICE).subscribe(topics).unwrap();
        }
        world.run_for(secs(3600));

        let requests = world.requests(ALICE).iter().filter(|it| it.protocol == Protocol::Store);
        let times: Vec<_> = requests.map(|it| it.at).filter(|at| *at > secs(5)).collect();
        let in_the_minute_from = |start: &Duration| {
            let minute = *start..=*start + secs(60);
            times.iter().filter(|at| minute.contains(at)).count()
        };
        let busiest_minute = times.iter().map(in_the_minute_from).max();
        assert_eq!(busiest_minute, Some(nodes.min(2) * applications.len()));
    }
}
