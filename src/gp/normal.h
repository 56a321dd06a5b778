/* What exact and sparse processes share. */
#ifndef EBB_GP_NORMAL_H
#define EBB_GP_NORMAL_H

#include "ebbtide/gp.h"
#include "linop/linop.h"

#define EBB_GP_LOG_2PI 1.8378770664093454836

/* Whether the mean and covariance are there, and agree in size. */
bool ebb_gp_is_sound(ebb_graph *g, ebb_gp_normal normal);

/* The normal at some of its points. */
ebb_gp_normal ebb_gp_marginal(ebb_graph *g, ebb_gp_normal normal, ebb_selection points);

#endif
