//! The server as its clients see it: a real `towline serve` with real sandboxes, and a scripted model.

mod accounts;
mod ai_sdk;
mod channels;
mod containers;
mod data_folder;
mod frames;
mod inbox;
mod jobs;
mod models;
mod openapi;
mod parking;
mod recovery;
mod refusals;
mod repositories;
mod rig;
mod steering;
mod transcript;
mod transfers;
