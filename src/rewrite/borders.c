#include "rewrite/borders.h"

#include "rewrite/thresholds.h"

int64_t ebb_border_of(const ebb_body *body, const ebb_node *node) {
    int64_t start = 0, before = 0, longest = 0;
    for (uint32_t i = 0; i < node->nin; start += ebb_part_length(body, node, i++)) {
        if (ebb_part_length(body, node, i) > longest) {
            longest = ebb_part_length(body, node, i);
            before = start;
        }
    }
    int64_t after = start - before - longest;
    return before > after ? before : after;
}

bool ebb_has_thin_border(const ebb_body *body, const ebb_node *node) {
    return node->prim->op == EBB_OP_CONCAT && node->nin <= 3 &&
           ebb_border_of(body, node) <= WIDEST_BORDER &&
           node->type.shape[node->params[0]] > 4 * WIDEST_BORDER &&
           node->type.shape[node->type.rank - 1] >= SHORTEST_BORDERED_ROW;
}
