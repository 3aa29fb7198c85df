/* What the worker serves over gRPC: the Worker service, health and reflection. */
#pragma once

#include "worker/rpc/calls/server.h"

/* Wake a server's calls when the worker's health changes. */
extern const Service whole_service;
extern const Service health_service;
