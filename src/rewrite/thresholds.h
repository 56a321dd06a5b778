/* The numbers that decide when a pass pays. Work is counted in additions; see cost.h. */
#ifndef EBB_REWRITE_THRESHOLDS_H
#define EBB_REWRITE_THRESHOLDS_H

enum {
    /* What lowering does, as far as the passes must know it. */
    EBB_SMALL_SIZE = 12,               /* So many elements fit in registers, as scalars. */
    SHORT_FOLD = 8,                    /* A reduction this short is unrolled, and not stored. */
    EBB_LARGEST_COPIED_VIEW = 1 << 16, /* A larger copy leaves the cache, and so reads no faster. */
    HUGE_EXPANSION = 64,               /* Sources this much smaller stay in the cache. */
    RECOMPUTED_SIZE = 1 << 22,         /* Each reader makes such an outer product again. */
    WIDEST_BORDER = 4,                 /* Each element of a border gets code of its own, */
    SHORTEST_BORDERED_ROW = 32,        /* which a row this long repays. */

    /* Estimates. */
    GUESSED_TRIPS = 64,         /* Of a while loop: about those of an adaptive solve. */
    WIDE_SIZE = 48,             /* An array this long fills vectors by itself. */
    KERNEL_WEIGHT = 16,         /* For each element that a C kernel reads. */
    PRODUCT_TERMS_PER_STEP = 8, /* A matrix product does so many while a loop does one. */
    GATHER_STEPS = 3,           /* An index is loaded, clamped and followed. */

    /* Single operations. */
    LONGEST_F32_SUM = 4096,     /* A longer one loses digits, and is accumulated in f64. */
    LARGEST_ROOT_POWER = 4,     /* Below it, a root and products round as well as pow. */
    LARGEST_INVERSE_POWER = 16, /* Enough for the derivatives of a Lennard-Jones potential. */
    LEAST_SKIPPED_WORK = 32,    /* So much on one side of a selection repays a branch. */
    MOST_TILED_WORK = 300000,   /* A larger product repays packing its operands, */
    LONG_SUM = 256,             /* So many terms repay adding up the lanes of a vector. */
    THIN = 12,                  /* unless a side is so short that each is read once or twice. */
    MOST_TILED_BYTES = 1 << 18, /* AVX-512's tiles keep up while the right factor is cached. */
    WIDE_SIDE = 32,             /* A transposed factor with more columns costs too much to copy. */

    FEWEST_JOINED_PLACES = 1024, /* Of a scatter, to repay a loop that joins its indices, */
    TARGET_FOR_EACH_PLACE = 8,   /* and a copy of its target. */

    FEWEST_BOUNDED = 1024,    /* So many needless comparisons repay a copy of the body. */
    MOST_BOUNDED_VISITS = 48, /* Bounds the search for what an index lies between. */
    MOST_UNWRAPPED_MOVES = 4, /* And that for a narrow integer before it was wrapped. */

    MOST_SELECTED_WRITES = 8,   /* Bounds the search from one side of a selection for the other. */
    SIZE_FOR_EACH_WRITTEN = 32, /* Vectors go through so many while one is written again. */

    /* Shortcuts. */
    MOST_OPERANDS = 4,         /* Of an elementwise primitive that they look through. */
    DEEPEST_EXPONENTIAL = 3,   /* Bounds the search of a product for exponentials, */
    MOST_PART_VISITS = 200,    /* and that of an expression for the part of it. */
    FEWEST_LEVELS = 16,        /* Of counts. Fewer would cost the same, and compile again. */
    COUNTS_FOR_EACH_LEVEL = 2, /* So that the table at least halves the work. */
    LEAST_TABULATED_WORK = 48, /* Less costs no more than the look-up and its transpose. */

    /* Work on captured data. */
    LEAST_PRECOMPUTED_WORK =
        100000,                  /* Less would take hundreds of calls to repay a second program. */
    FEWEST_DESIGN_ROWS = 64,     /* A matrix this tall is stored by columns, */
    MOST_DESIGN_ROW_BYTES = 128, /* if its rows are too short for vector code. */

    /* Outer products with short rows. */
    LONGEST_SHORT_ROW = 12,     /* Longer rows fill most of their vectors as they are. */
    FEWEST_TURNED_ROWS = 16,    /* Fewer would be short rows themselves. */
    FEWEST_TURNED_REREADS = 16, /* These repay a transposed copy of a source. */

    /* Hoisting. */
    EXPANSION = 4,                   /* An array this much larger than its sources is made again, */
    MAX_EXPANDED_ELEMENTS = 1 << 20, /* unless it is costly and fits the cache. */

    /* Scans. */
    SHORTEST_VECTORISED = 16,           /* Shorter ones do not repay two more loops. */
    SHORTEST_DISSOLVED = 32,            /* Shorter ones do not repay shifting their rows. */
    MOST_DISSOLVED_NODES = 400,         /* Bounds the time of the analysis. */
    LONGEST_FUSED_SCAN = 1 << 16,       /* Past it, temporaries as long as the scan are slow. */
    MAX_CROSSING_BYTES_EACH_STEP = 128, /* What passes between stages goes through memory, */
    MAX_CROSSING_BYTES = 8 << 20,       /* and should stay in the cache. */
    LEAST_VECTORISED_GAIN = 16,         /* Less work hides behind the recurrence's latency. */
    COST_OF_CROSSING = 2,               /* A store and a load. */
    COST_OF_DIVISION = 5,               /* What a vector saves of one, */
    COST_OF_FUNCTION = 24,              /* and of an elementary function. */

    /* Blocks of rows. */
    UNCACHED_BYTES = 1 << 20,       /* A few such arrays overflow the second cache, */
    CACHED_BLOCK_BYTES = 1 << 16,   /* and a dozen such blocks stay in it. */
    FEWEST_PACKED_ROWS = 48,        /* So many repay packing the other factor for each block. */
    FEWEST_LONG_ROWS = 16,          /* Where more would take too much memory, on each thread. */
    MOST_SCATTERED_BYTES = 1 << 14, /* Each block clears and adds such a target. */
    FEWEST_BLOCKS = 4,              /* Fewer would not be shared evenly among threads. */
    MOST_STREAMS = 32,              /* A block in more pieces than this is not prefetched. */
    MOST_SEEDS = 8,                 /* Each takes a few walks of the body, */
    MOST_REGIONS = 8,               /* and each region a copy. */

    /* Narrowing. */
    LARGE = 1 << 20,        /* Smaller arrays cost less to build than to reason about. */
    LEAST_SHRINK = 4,       /* Elements at computed places cost several times those in order. */
    MOST_NARROWINGS = 4,    /* Each round copies the body. */
    MOST_PARTS = 64,        /* Each part of a join or a sparse array gets code of its own. */
    MOST_FACTORS = 6,       /* Bounds the search of a product for thin factors. */
    DEEPEST_NARROWING = 96, /* Bounds the recursion. */
    STEPS_PER_NODE = 32,    /* Keeps compilation linear, however many parts are taken, */
    SPARE_STEPS = 1024,     /* and lets a small body take many. */
    BLOCK_SIZE = 1 << 18,   /* A block stays in the cache. */
    HUGE_SIZE = 1 << 24,    /* From here on, making an array again is better than storing it, */
    FEW_READERS = 12,       /* if few read it, */
    VAST_SIZE = 1 << 27     /* or if it might not fit in memory. */
};

#endif
