//! One suite for all three runtimes, through a real `towline serve`. `tests/lab/run` starts the engines.

mod checkpoints;
mod commands;
mod engines;
mod fencing;
mod lives;
mod opening;
mod parking;
mod uploads;
#[allow(dead_code, unused_imports, reason = "the server's own tests use the rest")]
#[path = "../server"]
mod server {
    pub mod rig;
}

use towline_testkit::Engine;

use self::server::rig::{self, Rig};

/// `None` is the embedded runtime.
type On = Option<Engine>;

async fn rig_on(on: On, variables: &[(&str, &str)]) -> Rig {
    let more = variables.iter().map(|(name, value)| (name.to_string(), value.to_string()));
    Rig::with(on.map(Engine::variables).into_iter().flatten().chain(more)).await
}

/// The tests of fencing open runtimes themselves, so this executable is their proxy.
#[ctor::ctor(unsafe)]
fn proxy() {
    towline_engine::enter_if_proxy();
}

macro_rules! suite {
    ($on:expr, $tier:meta, $($module:ident::$test:ident),+ $(,)?) => {$(
        #[tokio::test(flavor = "multi_thread")]
        #[$tier]
        async fn $test() {
            crate::$module::$test($on).await;
        }
    )+};
}

macro_rules! for_every_runtime {
    ($on:expr, $tier:meta) => {
        suite!(
            $on,
            $tier,
            commands::commands_run_walled_in,
            commands::files_the_tree_exec_and_a_port_are_served,
            commands::memory_and_disk_are_limited,
            commands::an_image_from_a_registry_runs_and_a_bad_one_gives_its_cause,
            lives::a_park_keeps_every_file_and_an_erase_leaves_nothing,
            lives::a_killed_server_leaves_no_process_and_the_next_one_removes_its_orphans,
            checkpoints::a_rewind_and_a_fork_restore_the_whole_root,
            checkpoints::a_wake_changes_no_file,
            uploads::a_later_upload_and_a_sync_arrive_in_an_image_with_no_git,
            uploads::a_prepared_environment_reaches_a_later_agent_with_what_it_did_to_the_image,
            checkpoints::lost_files_come_back_from_the_last_checkpoint,
        );
    };
}

macro_rules! for_every_engine {
    ($on:expr, $tier:meta) => {
        for_every_runtime!(Some($on), $tier);
        suite!(
            $on,
            $tier,
            engines::what_is_not_served_is_refused_with_a_remedy,
            engines::an_account_gets_no_image_that_it_could_not_pull_itself,
            engines::a_program_starts_from_its_images_entrypoint,
            engines::a_default_image_that_cannot_be_pulled_gives_its_cause,
            engines::a_pull_that_fails_for_a_while_is_waited_out,
            parking::what_set_up_installs_is_kept_exactly,
            parking::the_model_is_told_once_of_changes_that_a_killed_container_lost,
            checkpoints::the_root_of_a_killed_container_comes_back,
            checkpoints::an_agent_keeps_its_default_image_when_the_tag_moves,
            engines::the_doctor_tries_a_sandbox,
            fencing::a_higher_fence_takes_over_and_the_lower_one_can_do_no_harm,
            fencing::a_sweep_spares_the_living_the_kept_and_other_deployments,
        );
    };
}

mod embedded {
    for_every_runtime!(None, doc = "It needs nothing installed.");
}

mod docker {
    use towline_testkit::Engine::Docker;

    for_every_engine!(Docker, ignore = "needs tests/lab/run podman or docker");
    suite!(Docker, ignore = "needs tests/lab/run podman or docker", engines::the_oci_runtime_is_passed_through);
}

mod kubernetes {
    use towline_testkit::Engine::Kubernetes;

    for_every_engine!(Kubernetes, ignore = "needs tests/lab/run kubernetes");
    suite!(
        Kubernetes,
        ignore = "needs tests/lab/run kubernetes",
        engines::a_pod_that_cannot_be_placed_gives_its_cause,
        engines::a_pod_that_no_policy_confines_is_refused
    );
}
