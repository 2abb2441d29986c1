//! `--postgres`, with a real database.

use towline_testkit::Postgres;

use crate::world::World;

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn programs_in_the_sandbox_reach_the_database_and_never_see_its_password() {
    let mut world = World::new().await;
    let postgres = Postgres::start();
    world.variables = vec![("SHOP_URL".into(), postgres.url())];
    let [psql, pgbench] = ["psql", "pgbench"].map(|name| postgres.program(name).display().to_string());
    let script = format!(r#"env; {pgbench} -q -i "$DATABASE_URL" && {pgbench} -c 16 -t 20 "$DATABASE_URL""#);
    let ran = world.run(&["run", "--empty", "--model", "shell", "--postgres", "SHOP_URL", &script]).await;
    assert!(!ran.ok().prints(&["DATABASE_URL=", "320/320"]).out.contains("w/o:rd"));
    assert_eq!(postgres.sql("select count(*) from pgbench_history").trim(), "320");

    // A second view takes the tunnel over, and takes it up again after a restart of the server.
    let id = world.only_agent().await["id"].as_str().unwrap().to_owned();
    world.run(&["send", &id, "sleep 600"]).await.ok();
    let query = format!(r#"{psql} -Atc "select 'in ' || current_database()" "$DATABASE_URL""#);
    world.run(&["send", "--queue", &id, &query]).await.ok();
    let mut view = world.spawn(&["attach", &id, "--postgres", &postgres.url()]);
    view.until("$ sleep 600").await;
    assert!(view.arguments().contains("--postgres postgres://***") && !view.arguments().contains("keeper"));
    world.run(&["serve", "--stop"]).await.ok();
    view.end().await.ok().prints(&["  in shop"]);

    let wrong = postgres.url().replace("keeper:", "keeper:x");
    world.run(&["attach", &id, "--postgres", &wrong]).await.exits(1).notes(&["refused the login"]);
    world.run(&["start", "--postgres", "SHOP_URL", "go"]).await.exits(1).notes(&["towline attach"]);
}
