/* What the worker serves over gRPC: the Worker service, health and reflection. */
#pragma once

#include "worker/rpc/calls/server.h"

/*
 * The first service has every method, and the second only the health checks. Wake their server's
 * calls whenever the worker's health changes, so that Watch reports it.
 */
extern const Service whole_service;
extern const Service health_service;
