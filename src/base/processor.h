/* Which of the processor's vector instructions are used, by generated code and by C kernels. */
#ifndef EBB_BASE_PROCESSOR_H
#define EBB_BASE_PROCESSOR_H

/* 512 with AVX-512, 256 with AVX2, 128 with NEON, and 0 where there is only portable C. */
int ebb_vector_bits(void);

/* Has the whole process do without instructions for wider vectors. */
void ebb_limit_vector_bits(int bits);

#endif
