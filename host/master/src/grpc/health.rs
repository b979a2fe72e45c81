use tonic_health::ServingStatus;
use tonic_health::server::HealthReporter;

use super::SERVICES;

/// What the health service says of the whole server, whose name is empty, and of each service.
pub(crate) struct Health(pub(super) HealthReporter);

impl Health {
    pub(crate) async fn set(&self, status: ServingStatus) {
        for service in SERVICES.into_iter().chain([""]) {
            self.0.set_service_status(service, status).await;
        }
    }

    pub(crate) async fn end_watches(mut self) {
        for service in SERVICES.into_iter().chain([""]) {
            self.0.clear_service_status(service).await;
        }
    }
}
