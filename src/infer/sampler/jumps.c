/* Whether the density jumps, as it does at a change point. Gradients say nothing of such a shape.
 *
 * Over a stretch of a line, the trapezoid rule gives the potential's change from its slopes.
 * Halving the stretch divides the error by eight where it is smooth, and leaves that of a jump
 * whole. */
#include "infer/sampler/sampler.h"

enum { LINES = 2, HALVINGS = 16 };

#define LEAST_JUMP 0.25
#define ROUNDING 1e-4 /* A share of the potential, with room for 32 bits and a solver's error. */

typedef struct {
    double place, potential, slope;
} station;

static station station_at(walker *w, double place) {
    phase_point *point = w->worker->points; /* Its momentum is the line's direction. */
    for (int64_t i = 0; i < w->run->dimension; i++)
        point->position[i] = w->chain->position[i] + place * point->momentum[i];
    double potential = ebb_walker_potential(w, point->position, point->gradient);
    return (station){place, potential, dot_pairs(point->gradient, point->momentum, w->run->npairs)};
}

static double unexplained(station a, station b) {
    return fabs(b.potential - a.potential - (b.place - a.place) * (a.slope + b.slope) / 2);
}

static bool line_has_jump(walker *w) {
    double *direction = w->worker->points->momentum;
    direction[2 * w->run->npairs - 1] = 0;
    ebb_draw_normals(w->run->ziggurat, &w->chain->state->random, 1, direction, w->run->dimension);
    for (int64_t i = 0; i < w->run->dimension; i++)
        direction[i] *= w->chain->scale[i];
    station a = station_at(w, -0.5), b = station_at(w, 0.5);
    for (int halvings = 0; unexplained(a, b) > LEAST_JUMP + ROUNDING * fabs(a.potential);
         halvings++) {
        if (halvings == HALVINGS)
            return isfinite(unexplained(a, b));
        station middle = station_at(w, (a.place + b.place) / 2);
        *(unexplained(a, middle) > unexplained(middle, b) ? &b : &a) = middle;
    }
    return false;
}

bool ebb_finds_jump(walker *w) {
    bool found = false;
    for (int line = 0; line < LINES && !found; line++)
        found = line_has_jump(w);
    return found;
}
