/* Normal draws, by the ziggurat method. */
#include "base/vectors.h"
#include "infer/sampler/stream.h"
#include "infer/sampler/vectors.h"

/* Where the bottom layer's tail begins. For this start alone, the top layer closes at 0. */
#define TAIL_START 3.442619855896652

void ebb_build_ziggurat(ziggurat *z) {
    double height = exp(-TAIL_START * TAIL_START / 2);
    double area = TAIL_START * height + sqrt(M_PI / 2) * erfc(TAIL_START / sqrt(2));
    *z = (ziggurat){.widths = {area / height, TAIL_START}, .floors = {0, height}};
    for (int layer = 2; layer < ZIGGURAT_LAYERS; layer++) {
        z->floors[layer] = z->floors[layer - 1] + area / z->widths[layer - 1];
        z->widths[layer] = sqrt(-2 * log(z->floors[layer]));
    }
    z->floors[ZIGGURAT_LAYERS] = 1;
}

/* For a point that is not under the next layer. In the bottom one it stands for the tail. Gives
 * NaN for one that is above the curve. */
static double settled(const ziggurat *z, random_stream *stream, uint64_t layer, double x) {
    if (layer) {
        double above = draw_uniform(stream) * (z->floors[layer + 1] - z->floors[layer]);
        return z->floors[layer] + above < exp(-x * x / 2) ? x : NAN;
    }
    double excess;
    do
        excess = -log1p(-draw_uniform(stream)) / TAIL_START;
    while (-2 * log1p(-draw_uniform(stream)) < excess * excess);
    return copysign(TAIL_START + excess, x);
}

/* `own` is a copy of the stream, which can stay in registers. */
EBB_INLINE double draw_normal(const ziggurat *z, random_stream *own, random_stream *stream) {
    for (;;) {
        uint64_t bits = draw_bits(own), layer = bits % ZIGGURAT_LAYERS;
        double x = ((double)(int64_t)(bits >> 11) * 0x1p-52 - 1) * z->widths[layer];
        if (fabs(x) < z->widths[layer + 1])
            return x;
        *stream = *own;
        x = settled(z, stream, layer, x);
        *own = *stream;
        if (!isnan(x))
            return x;
    }
}

/* They are stored in pairs, as they will be read. */
void ebb_draw_normals(const ziggurat *z, random_stream *stream, double spread, double *out,
                      int64_t count) {
    random_stream own = *stream;
    for (int64_t i = 0; i + 1 < count; i += 2) {
        double first = draw_normal(z, &own, stream);
        *(pair *)(out + i) = spread * (pair){first, draw_normal(z, &own, stream)};
    }
    if (count % 2)
        out[count - 1] = spread * draw_normal(z, &own, stream);
    *stream = own;
}
